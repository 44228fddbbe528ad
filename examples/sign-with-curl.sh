#!/usr/bin/env bash
# Signs a file through the demo's REST API with curl, jq and OpenSSL 3.0 or later, and prints the session.
# Usage: sign-with-curl.sh DEMO_DIRECTORY FILE
set -euo pipefail
demo=$1 file=$2
request=$(mktemp)
trap 'rm -f "$request"' EXIT

base64 --wrap 0 "$file" | jq --raw-input --slurp --slurpfile demo "$demo/demo.json" \
    --arg id "$(openssl rand -hex 16)" \
    '{type: "sign", id: $id, requester: "demo-ed25519", key: $demo[0].key, message: .,
      issued_at: (now | todate), expires_at: (now + 300 | todate)}' >"$request"

# The signers check this signature over the body's exact bytes, so curl must not change them.
signature=$(openssl pkeyutl -sign -rawin -inkey "$demo/demo-ed25519.key" -in "$request" | base64 --wrap 0)

curl --silent --show-error --fail-with-body --noproxy localhost \
    "$(jq -r .url "$demo/demo.json")/v1/sessions" \
    --header "Authorization: Bearer $(jq -r .token "$demo/demo.json")" \
    --header "Manyseal-Signature: $signature" \
    --header 'Content-Type: application/json' \
    --header 'Prefer: wait=30' \
    --data-binary "@$request"
