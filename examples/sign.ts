// Signs a file through the demo's REST API, and verifies the signature.
// Usage: node sign.ts DEMO_DIRECTORY FILE   (after `npm ci`)

import { createHash, randomUUID, sign } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { ml_dsa44, ml_dsa65, ml_dsa87 } from "@noble/post-quantum/ml-dsa.js";

const LEVELS = [ml_dsa44, ml_dsa65, ml_dsa87];
/** The length of the DER header that precedes the key's bytes in a SubjectPublicKeyInfo. */
const HEADER_LEN = 22;

type Demo = { url: string; token: string; key: string };
type Session = { id: string; state: string; signature?: string; reason?: string };

const [directory, file] = process.argv.slice(2);
const demo: Demo = JSON.parse(readFileSync(`${directory}/demo.json`, "utf8"));

async function callApi<T>(path: string, body?: string): Promise<T> {
  const headers = new Headers({ authorization: `Bearer ${demo.token}`, prefer: "wait=30" });
  if (body) {
    const requester = readFileSync(`${directory}/demo-ed25519.key`);
    headers.set("content-type", "application/json");
    headers.set("manyseal-signature", sign(null, Buffer.from(body), requester).toString("base64"));
  }
  const response = await fetch(`${demo.url}/v1${path}`, { method: body ? "POST" : "GET", headers, body });
  if (!response.ok) throw new Error(await response.text());
  return (await response.json()) as T;
}

// A key's id is the hash of its public key, so the untrusted host cannot substitute a key.
const der = Buffer.from((await callApi<{ public_key_der: string }>(`/keys/${demo.key}`)).public_key_der, "base64");
if (createHash("sha256").update(der).digest("hex") !== demo.key) throw new Error("the host sent another key");
const key = der.subarray(HEADER_LEN);
const level = LEVELS.find(({ lengths }) => lengths.publicKey === key.length);

const message = readFileSync(file);
const request = {
  type: "sign",
  id: randomUUID(),
  requester: "demo-ed25519",
  key: demo.key,
  message: message.toString("base64"),
  issued_at: new Date(),
  expires_at: new Date(Date.now() + 300_000),
};
let session = await callApi<Session>("/sessions", JSON.stringify(request));
while (["pending", "signing"].includes(session.state)) session = await callApi(`/sessions/${session.id}`);
if (!session.signature) throw new Error(`${session.state}: ${session.reason}`);

const signature = Buffer.from(session.signature, "base64");
if (!level?.verify(signature, message, key)) throw new Error("the signature does not verify");
writeFileSync(`${file}.sig`, signature);
