// End-to-end tests of a daemon's console.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, before, test } from "node:test";

import { checkPage, clickButton, createUserPage, enrolApprover, launchBrowser, waitForText } from "./browser.js";
import { Demo, waitUntil } from "./demo.js";

let browser, demo, operator, daemon;

before(async () => {
  [browser, demo] = await Promise.all([launchBrowser(), Demo.start("--threshold", "2", "--signers", "3")]);
  operator = await enrolApprover(await createUserPage(browser), demo.daemon_invitation_url);
  daemon = new URL(demo.daemon_invitation_url).origin;
});

after(() => Promise.all([browser.close(), demo.stop()]));

test("signs a request that the owner approves on the daemon's console", async () => {
  await waitForText(operator, "Served by your own daemon, signer-3");
  await checkPage(operator, "daemon-inbox");
  await operator.getByRole("link", { name: "amount: 250000" }).click();
  await checkPage(operator, "daemon-request");
  await clickButton(operator, "Approve");
  await waitForText(operator, "This daemon has verified the signature");
  assert.equal((await demo.waitForOutcome(demo.waiting_session)).approvals[0].approver, "operator");
});

test("links an approver to their daemon, and refuses their approval on the host's console", async () => {
  const phone = await createUserPage(browser);
  await phone.goto(await demo.runCommand("invite", "operator"));
  await clickButton(phone, "Make a passkey");
  await waitForText(phone, "Nearly there");
  await demo.endorsePendingAmendment();
  const id = await demo.submitRequest("only from the workstation");
  await phone.getByRole("link", { name: "only from" }).click();
  const daemonLink = phone.getByRole("link", { name: "Open it on your workstation" });
  assert.equal(await daemonLink.getAttribute("href"), `${daemon}/requests/${id}`);
  await checkPage(phone, "request-needs-daemon");

  // Simulates a malicious host, whose Reject button submits an approval.
  await phone.getByRole("button", { name: "Reject" }).evaluate((button) => (button.value = "approve"));
  await clickButton(phone, "Reject");
  await waitForText(phone, "only from a daemon's console");
  assert.deepEqual((await demo.callApi(`/sessions/${id}`)).approvals, []);
});

test("shows the signed request although its database row is altered", async () => {
  const id = await demo.submitRequest('{"to": "a stranger"}');
  await operator.goto(daemon);
  await waitForText(operator, "a stranger");
  const [from, to] = ['{"to": "a stranger"}', '{"to": "a supplier"}'].map((text) => btoa(text));
  const update = `UPDATE sessions SET synopsis = 'to: a supplier',
    request = convert_to(replace(convert_from(request, 'UTF8'), '${from}', '${to}'), 'UTF8') WHERE id = '\\x${id}'`;
  execFileSync("psql", ["--no-psqlrc", "--command", update, demo.database_url]);
  // The daemon restarts, and the host sends it the altered bytes.
  demo.killProcess(demo.pids.signers[2])();
  await clickButton(operator, "Sign in with a passkey");
  await operator.getByRole("link", { name: "a stranger" }).click();
  await waitForText(operator, "a stranger");
  assert.equal(await operator.getByText("supplier").count(), 0);
});

test("delivers a vote cast while the host is offline after reconnection", async () => {
  const id = await demo.submitRequest("decided on a train");
  await operator.goto(daemon);
  await operator.getByRole("link", { name: "on a train" }).click();
  const restart = demo.killProcess(demo.pids.host);
  await clickButton(operator, "Approve");
  await waitForText(operator, "the host has not confirmed it");
  await waitForText(operator, "This daemon is not connected to a host");
  await checkPage(operator, "daemon-disconnected");
  restart();
  await waitForText(operator, "This daemon has verified the signature");
  await waitUntil("it is signed", async () => (await demo.waitForOutcome(id)).signature);
  assert.equal(await operator.getByText("not connected to a host").count(), 0);
});

test("shows the number of daemons that have acknowledged a veto", async () => {
  await demo.submitRequest("to be vetoed");
  await operator.goto(daemon);
  await operator.getByRole("link", { name: "to be vetoed" }).click();
  await operator.getByLabel("Reason").fill("wrong payee");
  await clickButton(operator, "Reject");
  await waitForText(operator, "All 3 daemons have signed an acknowledgement");
  assert.equal(await operator.getByText("cannot verify that no signature").count(), 0);
  await checkPage(operator, "daemon-vetoed");
});
