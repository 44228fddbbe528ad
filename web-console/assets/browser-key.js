// The demo's software substitute for an authenticator. A charter that trusts real hardware cannot list such a key.

import { decodeBase64, generateRandomBytes, encodeBase64, encodeUtf8 } from "./bytes.js";

/** @typedef {{ id: string, pkcs8: string }} StoredKey */

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" };
const STORAGE_KEY = "manyseal demo keys";

/** @returns {StoredKey[]} Newest first. */
const loadStoredKeys = () => JSON.parse(localStorage.getItem(STORAGE_KEY) ?? "[]");

/** @param {string[]} ids */
export const hasAnyKey = (ids) => loadStoredKeys().some(({ id }) => ids.includes(id));

/** @returns {Promise<import("./passkey.js").NewKey>} */
export async function createKey() {
  const { privateKey, publicKey } = await crypto.subtle.generateKey(ALGORITHM, true, ["sign"]);
  const [id, pkcs8] = [generateRandomBytes(), await crypto.subtle.exportKey("pkcs8", privateKey)].map(encodeBase64);
  localStorage.setItem(STORAGE_KEY, JSON.stringify([{ id, pkcs8 }, ...loadStoredKeys()]));
  return { id, key: encodeBase64(await crypto.subtle.exportKey("spki", publicKey)), in_browser: true };
}

/**
 * @param {string} statement
 * @param {string[]} ids The ids of the keys that may sign. If empty, the newest key signs.
 * @returns {Promise<import("./passkey.js").SignedStatement>}
 */
export async function signStatement(statement, ids) {
  const storedKey = loadStoredKeys().find(({ id }) => ids.length === 0 || ids.includes(id));
  if (!storedKey) throw new Error("This browser has no demo key for this console. Open an invitation link first.");
  const key = await crypto.subtle.importKey("pkcs8", decodeBase64(storedKey.pkcs8), ALGORITHM, false, ["sign"]);
  const signature = await crypto.subtle.sign(ALGORITHM, key, encodeUtf8(statement));
  return { credential: storedKey.id, proof: { signature: encodeBase64(signature) } };
}
