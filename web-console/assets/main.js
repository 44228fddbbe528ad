// The entry point. The server renders the pages; scripts only add passkeys, timers and live updates.

import { actions } from "./actions.js";
import { findElement } from "./dom.js";
import { runLiveUpdates } from "./live.js";
import { startTimeUpdates } from "./time.js";

/** @type {Record<string, string>} The message for each name of a WebAuthn error. */
const ERROR_MESSAGES = {
  NotAllowedError: "The passkey prompt was closed, or this device has no passkey for this console. Nothing was sent.",
};

/**
 * @param {HTMLFormElement} form
 * @param {string} choice The value of the button that was pressed.
 */
async function submitForm(form, choice) {
  const alert = findElement(document, ".error", HTMLElement);
  const { origin } = document.body.dataset;
  alert.textContent = "";
  form.ariaBusy = "true";
  try {
    if (origin !== location.origin) throw new Error(`Passkeys belong to one address. Open this console at ${origin}.`);
    await actions[form.dataset.action ?? ""](form, choice);
  } catch (error) {
    if (!(error instanceof Error)) throw error;
    alert.textContent = ERROR_MESSAGES[error.name] ?? error.message;
  } finally {
    form.ariaBusy = null;
  }
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement && form.dataset.action)) return;
  event.preventDefault();
  if (!form.ariaBusy) void submitForm(form, event.submitter?.getAttribute("value") ?? "");
});

document.addEventListener("click", async ({ target: button }) => {
  if (!(button instanceof HTMLButtonElement && "copy" in button.dataset)) return;
  await navigator.clipboard.writeText(button.previousElementSibling?.textContent ?? "");
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 2000);
});

// `runLiveUpdates` records the server's markup, so it must run before `startTimeUpdates` modifies it.
if (document.body.dataset.revision) void runLiveUpdates();
startTimeUpdates();
document.documentElement.classList.add("ready");
