"""Needs a demo, whose directory is in MANYSEAL_DEMO, and the program in MANYSEAL."""

import os
import subprocess
from pathlib import Path

import manyseal

SETTINGS = Path(os.environ["MANYSEAL_DEMO"]) / "client.toml"


def test_reads_contributor_key_passphrase_from_settings(tmp_path):
    passphrase_file = tmp_path / "passphrase"
    passphrase_file.write_text("correct horse battery\n")
    settings = tmp_path / "client.toml"
    settings.write_text("key_passphrase_file = 'passphrase'\n" + SETTINGS.read_text())
    names = ["a", "b", "c"]
    for name in names:
        arguments = ["identity", tmp_path / name, "--key-passphrase-file", passphrase_file]
        subprocess.run([os.environ["MANYSEAL"], *arguments], check=True, capture_output=True)
    assert "ENCRYPTED PRIVATE KEY" in (tmp_path / "a.key").read_text()

    client = manyseal.Client(settings)
    public_keys = {name: tmp_path / f"{name}.pub" for name in names}
    draft = {"protocol": "assisted", "length": 1, "decimals": 0, "bound": 10}
    cohort = client.create_cohort(name="test", contributors=public_keys, **draft)
    round_number = client.open_round(cohort)
    for name in names:
        manyseal.Contributor(client, cohort, tmp_path / f"{name}.key").contribute(round_number, [2])
    assert client.total(cohort, round_number).units.tolist() == [6]
