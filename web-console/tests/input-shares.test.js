// A P3+ key, whose signers send their input shares asynchronously.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { checkPage, clickButton, createUserPage, enrolApprover, launchBrowser, waitForText } from "./browser.js";
import { Demo } from "./demo.js";

let browser, demo;

before(async () => {
  const options = ["--threshold", "2", "--signers", "3", "--approvals", "2"];
  [browser, demo] = await Promise.all([launchBrowser(), Demo.start(...options)]);
});

after(() => Promise.all([browser.close(), demo.stop()]));

test("shows the received input shares and the remaining time after an owner approves and goes offline", async () => {
  const operator = await enrolApprover(await createUserPage(browser), demo.daemon_invitation_url);
  const newcomer = await enrolApprover(await createUserPage(browser), demo.invitation_url);
  const id = await demo.submitRequest('{"release": "4.2.0"}', { key: demo.key, seconds: 280 });
  for (const page of [operator, newcomer]) await page.getByRole("link", { name: "4.2.0" }).click();
  const inputShares = newcomer.getByRole("region", { name: "Signers' answers" });
  await inputShares.getByText("The member sends its input share once operator approves").waitFor();

  await clickButton(operator, "Approve");
  await waitForText(operator, "You can go offline");
  await checkPage(operator, "daemon-request-answered");
  demo.killProcess(demo.pids.signers[2]);
  demo.killProcess(demo.pids.signers[1]);
  await inputShares.getByText("Offline.", { exact: true }).waitFor();
  await inputShares.getByText("1 of 2").waitFor();
  assert.match(await inputShares.getByRole("listitem").first().textContent(), /signer-3\s*Answered/);
  assert.match(await inputShares.getByRole("timer").textContent(), /^4 min \d+ s left$/);
  await checkPage(newcomer, "request-answers");

  await clickButton(newcomer, "Approve");
  await waitForText(newcomer, "Signed by signer-3, signer-1");
  assert.equal((await demo.waitForOutcome(id)).state, "signed");
});
