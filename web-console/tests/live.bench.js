// Times an approval from the click in one browser to its appearance in another. It prints rows of the
// benchmark's table.

import { createUserPage, enrolApprover, launchBrowser, waitForText } from "./browser.js";
import { Demo } from "./demo.js";

const ROUNDS = 30;
const TARGET_MS = 250;

const [browser, demo] = await Promise.all([launchBrowser(), Demo.start("--approvals", "2")]);
try {
  const atHost = await enrolApprover(await createUserPage(browser), demo.invitation_url);
  const atDaemon = await enrolApprover(await createUserPage(browser), demo.daemon_invitation_url);
  await measureLatency("from the host's page to a daemon's", atHost, atDaemon);
  await measureLatency("from a daemon's page to the host's", atDaemon, atHost);
} finally {
  await Promise.all([browser.close(), demo.stop()]);
}

async function measureLatency(label, approverPage, observerPage) {
  const times = [];
  for (let round = 0; round < ROUNDS; round++) {
    const id = await demo.submitRequest(`${label} ${round}`, { key: demo.key });
    for (const page of [approverPage, observerPage]) {
      await page.goto(new URL("/", page.url()).href);
      await page.locator(`#request-${id}`).click();
      await waitForText(page, "2 more approvals");
    }
    await observerPage.evaluate(() => {
      window.voteRenderedAt = new Promise((resolve) => {
        const observer = new MutationObserver(() => document.querySelector(".votes") && resolve(Date.now()));
        observer.observe(document.body, { childList: true, subtree: true });
      });
    });
    const click = (button) => (button.click(), Date.now());
    const clicked = await approverPage.getByRole("button", { name: "Approve" }).evaluate(click);
    times.push((await observerPage.evaluate(() => window.voteRenderedAt)) - clicked);
    await demo.callApi(`/sessions/${id}/cancel`, { method: "POST" });
  }
  times.sort((a, b) => a - b);
  const [median, slowest] = [times[ROUNDS / 2], times.at(-1)];
  const target = `≤ ${TARGET_MS} ms${slowest > TARGET_MS ? " MISSED" : ""}`;
  console.log(`| An approval, ${label} | ${median} ms (slowest ${slowest}) | | | ${target} |`);
}
