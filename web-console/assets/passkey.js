// WebAuthn. An assertion's challenge is the SHA-256 of the statement that a key file would sign.

import { decodeBase64, generateRandomBytes, encodeBase64, encodeUtf8 } from "./bytes.js";

/** @typedef {{ id: string, in_browser: boolean } & ({ attestation_object: string } | { key: string })} NewKey */
/** @typedef {{ credential: string, proof: object }} SignedStatement */

/** The COSE identifiers of ES256, EdDSA and RS256, which the signers can verify. */
const ALGORITHMS = [-7, -8, -257];

function getCredentialsContainer() {
  if (!window.PublicKeyCredential) throw new Error("This browser does not support passkeys.");
  return navigator.credentials;
}

/**
 * @param {string} name
 * @param {string} site
 * @returns {Promise<NewKey>}
 */
export async function createKey(name, site) {
  const credential = await getCredentialsContainer().create({
    publicKey: {
      // No attestation is requested, so this is never verified. Trust comes from the endorsed charter.
      challenge: generateRandomBytes(),
      rp: { name: "Manyseal" },
      // The user id is random, so that the authenticator does not overwrite a passkey that the charter lists.
      user: { id: generateRandomBytes(), name: `${name} (${site})`, displayName: name },
      pubKeyCredParams: ALGORITHMS.map((alg) => ({ type: "public-key", alg })),
      authenticatorSelection: { residentKey: "required", userVerification: "required" },
    },
  });
  const { rawId, response } = /** @type {PublicKeyCredential} */ (credential);
  // Under some password managers the response's methods throw, so the server reads the key from this property.
  const { attestationObject } = /** @type {AuthenticatorAttestationResponse} */ (response);
  return { id: encodeBase64(rawId), attestation_object: encodeBase64(attestationObject), in_browser: false };
}

/**
 * @param {string} statement
 * @param {string[]} ids The ids of the passkeys that may sign. If empty, the user selects one.
 * @returns {Promise<SignedStatement>}
 */
export async function signStatement(statement, ids) {
  const assertion = await getCredentialsContainer().get({
    publicKey: {
      challenge: await crypto.subtle.digest("SHA-256", encodeUtf8(statement)),
      allowCredentials: ids.map((id) => ({ type: "public-key", id: decodeBase64(id) })),
      userVerification: "required",
    },
  });
  const { rawId, response } = /** @type {PublicKeyCredential} */ (assertion);
  const { signature, authenticatorData, clientDataJSON } = /** @type {AuthenticatorAssertionResponse} */ (response);
  const webauthn = { authenticator_data: encodeBase64(authenticatorData), client_data: encodeBase64(clientDataJSON) };
  return { credential: encodeBase64(rawId), proof: { signature: encodeBase64(signature), webauthn } };
}
