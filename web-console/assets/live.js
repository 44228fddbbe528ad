// Live updates: long-polls the server for a change, fetches the page again, and replaces the
// elements marked `data-live` that differ.

import { renderTimes } from "./time.js";

const RETRY_DELAY_MS = 1000;
/** Coalesces a burst of changes into one update. */
const DEBOUNCE_MS = 50;

/** @type {Map<string | undefined, string>} The last HTML from the server for each live region. */
const serverMarkup = new Map();
let latestRefreshId = 0;

/** @param {ParentNode} page */
const findLiveRegions = (page) => /** @type {HTMLElement[]} */ ([...page.querySelectorAll("[data-live]")]);

/** @param {number} ms */
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Unlike `fetch`, this parses a page without passing a string to the DOM, which Trusted Types forbids.
 * @param {URL} url
 * @returns {Promise<XMLHttpRequest>}
 */
function fetchDocument(url) {
  return new Promise((resolve, reject) => {
    const request = Object.assign(new XMLHttpRequest(), { onload: () => resolve(request), onerror: reject });
    request.open("GET", url);
    request.responseType = "document";
    request.send();
  });
}

/**
 * @param {HTMLElement} region
 * @param {HTMLElement} replacement
 */
function replaceRegion(region, replacement) {
  const focused = region.contains(document.activeElement) ? document.activeElement : null;
  serverMarkup.set(region.dataset.live, replacement.innerHTML);
  region.replaceChildren(...replacement.childNodes);
  if (!focused) return;
  const successor = document.getElementById(focused.id) ?? region.querySelector("[tabindex]") ?? region.closest("main");
  successor?.focus({ preventScroll: true });
}

export async function refreshPage() {
  const refreshId = ++latestRefreshId;
  const url = new URL(location.href);
  url.searchParams.set("live", "");
  const { status, responseURL, responseXML: page } = await fetchDocument(url);
  if (status >= 500 || !page) throw new Error(`The server responded with status ${status}.`);
  if (refreshId !== latestRefreshId) return;
  // The login has changed or the resource is gone, so a reload shows the redirect or the error.
  if (status !== 200 || new URL(responseURL).pathname !== location.pathname) {
    location.reload();
    return new Promise(() => {});
  }
  for (const replacement of findLiveRegions(page)) {
    const region = findLiveRegions(document).find(({ dataset }) => dataset.live === replacement.dataset.live);
    if (region && serverMarkup.get(region.dataset.live) !== replacement.innerHTML) replaceRegion(region, replacement);
  }
  document.title = page.title;
  Object.assign(document.body.dataset, page.body.dataset);
  renderTimes();
}

/** Browsers limit the connections to one server, so a hidden tab uses a timer instead of the long poll. */
async function waitForChange() {
  const controller = new AbortController();
  const visibilityChanged = new Promise((resolve) => {
    document.addEventListener("visibilitychange", resolve, { signal: controller.signal });
  });
  const pollChanges = () => fetch(`/changes?revision=${document.body.dataset.revision}`, { signal: controller.signal });
  const change = document.hidden ? sleep(20_000) : pollChanges();
  await Promise.race([visibilityChanged, change]).finally(() => controller.abort());
}

export async function runLiveUpdates() {
  for (const region of findLiveRegions(document)) serverMarkup.set(region.dataset.live, region.innerHTML);
  const notice = document.querySelector(".offline");
  for (let isDisconnected = false; ; await sleep(isDisconnected ? RETRY_DELAY_MS : DEBOUNCE_MS)) {
    try {
      if (!isDisconnected) await waitForChange();
      await refreshPage();
      isDisconnected = false;
    } catch {
      isDisconnected = true;
    }
    const text = isDisconnected ? "The connection is lost, so this page may be out of date. Trying again." : "";
    if (notice && notice.textContent !== text) notice.textContent = text;
  }
}
