// The submit handler of each form, keyed by its `data-action`.

import * as browserKey from "./browser-key.js";
import { encodeUtf8 } from "./bytes.js";
import { findElement } from "./dom.js";
import { refreshPage } from "./live.js";
import * as passkey from "./passkey.js";

/**
 * @param {string} path
 * @param {object} [body]
 */
async function postJson(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  const response = await fetch(path, { method: "POST", headers, body: JSON.stringify(body) }).catch((cause) => {
    throw new Error("The console cannot be reached. Check your connection, and try again.", { cause });
  });
  const reply = await response.json().catch(() => ({ detail: `The server responded with status ${response.status}.` }));
  if (!response.ok) throw new Error(reply.detail);
  return reply;
}

/** @param {string | undefined} text */
const splitWords = (text) => text?.match(/[^\s,]+/g) ?? [];

/** @type {Record<string, (form: HTMLFormElement, choice: string) => Promise<void>>} */
export const actions = {
  async "sign-in"(_form, choice) {
    const { nonce } = await postJson("/sign-in/challenge");
    const key = choice === "browser" ? browserKey : passkey;
    const signedStatement = await key.signStatement(`manyseal sign-in ${nonce} ${location.origin}`, []);
    const { url } = await postJson("/sign-in", { nonce, ...signedStatement });
    location.replace(url + location.search);
  },

  async enrol({ dataset: { name = "", site = "" } }, choice) {
    const key = await (choice === "browser" ? browserKey.createKey() : passkey.createKey(name, site));
    location.replace((await postJson(location.pathname, key)).url);
  },

  async vote(form, choice) {
    const { request, approver, passkeys, browserKeys } = form.dataset;
    const field = findElement(form, "textarea", HTMLTextAreaElement);
    const reason = field.value.trim();
    if (choice === "approve" && document.querySelector(".truncated")) throw new Error("Show the whole message first.");
    if (choice === "reject" && !reason) {
      field.focus();
      throw new Error("Say why you reject it, so that the requester knows.");
    }
    if (encodeUtf8(reason).length > field.maxLength) {
      throw new Error(`A reason is limited to ${field.maxLength} bytes.`);
    }
    const statement = `manyseal ${choice} ${request}\n${reason}`;
    const { proof } = await (browserKey.hasAnyKey(splitWords(browserKeys))
      ? browserKey.signStatement(statement, splitWords(browserKeys))
      : passkey.signStatement(statement, splitWords(passkeys)));
    await postJson(`/requests/${request}`, { approver, verdict: choice, reason, proof });
    // The vote is stored, and the next live update repeats the refresh if this one fails.
    await refreshPage().catch(() => {});
  },

  async invite(form) {
    const [name, groups, daemon] = ["name", "groups", "daemon"].map((field) => String(new FormData(form).get(field)));
    const result = findElement(form, "[data-result]", HTMLElement);
    const link = findElement(result, "code", HTMLElement);
    // A link must never appear beside values other than those that it was made for.
    const clearResult = () => {
      result.hidden = true;
      link.textContent = "";
    };
    clearResult();
    const invalidGroup = splitWords(groups).find((group) => !/^[\w.@-]{1,64}$/.test(group));
    if (invalidGroup) throw new Error(`The group "${invalidGroup}" must have 1 to 64 letters, digits or . _ @ -`);
    const { url } = await postJson("/invitations", { name, groups: splitWords(groups), daemon: daemon || null });
    findElement(result, "[data-invitee]", HTMLElement).textContent = name;
    link.textContent = url;
    result.hidden = false;
    form.addEventListener("input", clearResult, { once: true });
    findElement(result, "button", HTMLElement).focus();
  },
};
