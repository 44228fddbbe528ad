"""Signs files as one batch through the demo's REST API, and verifies each signature.

Usage: python sign.py DEMO_DIRECTORY FILE...   (after `pip install cryptography`)
"""

import base64
import hashlib
import json
import sys
import urllib.error
import urllib.request
import uuid
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, mldsa

directory, *files = map(Path, sys.argv[1:])
demo = json.loads((directory / "demo.json").read_bytes())
requester = serialization.load_pem_private_key((directory / "demo-ed25519.key").read_bytes(), None)
assert isinstance(requester, ed25519.Ed25519PrivateKey)


def call_api(path: str, body: bytes | None = None, request_signature: bytes = b"") -> Any:
    headers = {"Authorization": f"Bearer {demo['token']}", "Prefer": "wait=30"}
    if body is not None:
        headers["Content-Type"] = "application/json"
        headers["Manyseal-Signature"] = base64.b64encode(request_signature).decode()
    request = urllib.request.Request(f"{demo['url']}/v1{path}", body, headers)
    try:
        with urllib.request.urlopen(request) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        sys.exit(json.load(error)["detail"])


# A key's id is the hash of its public key, so the untrusted host cannot substitute a key.
der = base64.b64decode(call_api(f"/keys/{demo['key']}")["public_key_der"])
if hashlib.sha256(der).hexdigest() != demo["key"]:
    sys.exit("the host sent another key")
key = serialization.load_der_public_key(der)
assert isinstance(key, mldsa.MLDSA44PublicKey | mldsa.MLDSA65PublicKey | mldsa.MLDSA87PublicKey)

messages = [file.read_bytes() for file in files]
issued_at = datetime.now(UTC)
sign_request = {
    "type": "sign",
    "id": str(uuid.uuid4()),
    "requester": "demo-ed25519",
    "key": demo["key"],
    "batch": [{"message": base64.b64encode(message).decode()} for message in messages],
    "issued_at": issued_at.isoformat(),
    "expires_at": (issued_at + timedelta(minutes=5)).isoformat(),
}
# To retry, send these same bytes: new times under the same id are another request.
body = json.dumps(sign_request).encode()
session = call_api("/sessions", body, requester.sign(body))
while session["state"] in ("pending", "signing"):
    session = call_api(f"/sessions/{session['id']}")
if session["state"] != "signed":
    sys.exit(f"{session['state']}: {session['reason']}")

for file, message, encoded in zip(files, messages, session["signatures"], strict=True):
    signature = base64.b64decode(encoded)
    key.verify(signature, message)
    Path(f"{file}.sig").write_bytes(signature)
