/** @param {ArrayBuffer | Uint8Array} bytes */
export const encodeBase64 = (bytes) => btoa(String.fromCharCode(...new Uint8Array(bytes)));

/** @param {string} text */
export const decodeBase64 = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

/** @param {string} text */
export const encodeUtf8 = (text) => new TextEncoder().encode(text);

export const generateRandomBytes = () => crypto.getRandomValues(new Uint8Array(32));
