"""Needs a demo, whose directory is in MANYSEAL_DEMO, and the program in MANYSEAL."""

import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import manyseal
import numpy as np
import pytest

SETTINGS = Path(os.environ["MANYSEAL_DEMO"]) / "client.toml"
NAMES = ["a", "b", "c"]


def run_command(*arguments):
    command = [os.environ["MANYSEAL"], "--config", SETTINGS, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def create_cohort(tmp_path):
    def create_with_contributors(**draft):
        client = manyseal.Client(SETTINGS)
        for name in NAMES:
            run_command("identity", tmp_path / name, "--unencrypted")
        public_keys = {name: tmp_path / f"{name}.pub" for name in NAMES}
        draft = {"length": 4, "decimals": 2, "bound": 100, **draft}
        cohort = client.create_cohort(name="test", contributors=public_keys, **draft)
        contributors = [
            manyseal.Contributor(client, cohort, tmp_path / f"{name}.key") for name in NAMES
        ]
        return client, cohort, contributors

    return create_with_contributors


@pytest.mark.parametrize("protocol", ["assisted", "ramp", "homomorphic"])
def test_sums_arrays_of_any_dtype_and_layout_exactly(create_cohort, protocol):
    client, cohort, contributors = create_cohort(protocol=protocol)
    arrays = [
        np.array([0.1, 0.2, -100, 0.07], dtype=">f4"),
        np.arange(8, dtype=np.uint8)[::-2],
        [0.2, 0.1, -100, True],
    ]
    for _ in range(2):
        round_number = client.open_round(cohort)
        with ThreadPoolExecutor(3) as executor:
            results = executor.map(
                manyseal.Contributor.contribute, contributors, [round_number] * 3, arrays
            )
            totals = list(results)
        total = totals[0] if protocol == "homomorphic" else client.total(cohort, round_number)
        assert total.units.tolist() == [730, 530, -19700, 207]
        assert total.values.tolist() == [7.3, 5.3, -197, 2.07]
        assert (total.contributors, total.proven) == (NAMES, True)
        assert total.verification.startswith("This client ")


def test_reports_total_without_proof_as_unproven(create_cohort):
    client, cohort, contributors = create_cohort(assisted={"proof": False})
    round_number = client.open_round(cohort)
    for contributor in contributors:
        contributor.contribute(round_number, np.ones(4))
    total = client.total(cohort, round_number)
    assert not total.proven
    assert "as the host reports them" in total.verification


def test_interrupts_blocked_contributor_on_sigint(create_cohort):
    client, cohort, contributors = create_cohort(protocol="ramp")
    round_number = client.open_round(cohort, window=30)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, signal.raise_signal, [signal.SIGINT]).start()
    started_at = time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt, match="do not send it to another"):
            contributors[0].contribute(round_number, np.ones(4))
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert time.monotonic() - started_at < 20


def test_refuses_invalid_input_before_recording_round(create_cohort):
    client, cohort, (first, second, third) = create_cohort(minimum=2)
    round_number = client.open_round(cohort)
    for values, expected_message in [
        ([0, np.nan, 0, 0], "value 2 is NaN"),
        ([0, 0, 100.01, 0], "value 3 is past"),
        ([0, 0, 0], "has 3 values"),
        (np.zeros((2, 2)), "flatten"),
        (["1"] * 4, "the array's type"),
        (np.ma.masked_equal([1, 2, 3, 4], 2), "masked"),
    ]:
        with pytest.raises(ValueError, match=expected_message):
            first.contribute(round_number, values)
    for contributor in (first, third):
        contributor.send_seeds(round_number)
    for contributor in (first, second):
        contributor.contribute(round_number, np.ones(4))
    with pytest.raises(manyseal.Error, match="already"):
        first.contribute(round_number, np.ones(4))
    client.close_round(cohort, round_number)
    assert client.total(cohort, round_number).values.tolist() == [2] * 4


def test_cli_reads_and_writes_numpy_formats(tmp_path):
    values = np.random.default_rng(1).normal(size=(4, 50))
    np.save(tmp_path / "0.npy", values[0].astype(">f8"))
    np.save(tmp_path / "1.npy", values[1:2].T.astype(np.float32))
    np.savetxt(tmp_path / "2.csv", values[2], header="weights")
    np.savetxt(tmp_path / "3.csv", values[3:], delimiter=",")
    run_command("sum", "local", *sorted(tmp_path.iterdir()), "--out", tmp_path / "total.npy")
    np.testing.assert_allclose(np.load(tmp_path / "total.npy"), values.sum(axis=0), atol=1e-6)
