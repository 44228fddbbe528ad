// A daemon's page for a request that ended while the daemon was disconnected from the host.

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

test("shows an unknown outcome after the window closes, and the signature after reconnection", async () => {
  const operator = await enrolApprover(await createUserPage(browser), demo.daemon_invitation_url);
  const id = await demo.submitRequest('{"pay": "once"}', { key: demo.key, seconds: 25 });
  await operator.getByRole("link", { name: "once" }).click();
  await clickButton(operator, "Approve");
  await waitForText(operator, "You can go offline");
  await demo.runCommand("signer", "pause", "--dir", "signers/signer-3");
  await waitForText(operator, "This daemon is not connected to a host");

  await demo.runCommand("approve", id, "--identity", "approver-1.key", "--yes");
  assert.equal((await demo.waitForOutcome(id)).state, "signed");
  await waitForText(operator, "Time is up");
  await operator.reload();
  await waitForText(operator, "does not know whether the request was signed");
  assert.equal(await operator.getByText(/expired/i).count(), 0);
  await checkPage(operator, "daemon-outcome-unknown");

  await demo.runCommand("signer", "resume", "--dir", "signers/signer-3");
  await waitForText(operator, "This daemon has verified the signature");
});
