// End-to-end tests of the host's console.

import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import { writeFileSync } from "node:fs";
import { after, before, test } from "node:test";
import { rootCertificates } from "node:tls";

import { checkPage, clickButton, createUserPage, enrolApprover, launchBrowser, waitForText } from "./browser.js";
import { Demo } from "./demo.js";

let browser, demo, newcomer, admin;

before(async () => {
  const options = ["--threshold", "2", "--signers", "3", "--approvals", "2"];
  [browser, demo] = await Promise.all([launchBrowser(), Demo.start(...options)]);
  [newcomer, admin] = [await createUserPage(browser), await createUserPage(browser)];
  await admin.goto(await demo.runCommand("console", "--identity", "admin.key"));
});

after(() => Promise.all([browser.close(), demo.stop()]));

/** Invites `name` in the console, enrols a key on `page` with `button`, and endorses the amendment. */
async function inviteApprover(page, name, button) {
  await admin.goto(`${demo.url}/charter`);
  await admin.getByLabel("Name").fill(name);
  await admin.getByLabel("Groups").fill("approvers");
  await clickButton(admin, "Make a link");
  await page.goto(await admin.getByText("/invitations/").textContent());
  await clickButton(page, button);
  const fingerprint = await page.locator(".fingerprint").textContent();
  await checkPage(page, "welcome");

  await waitForText(admin, fingerprint);
  await checkPage(admin, "charter");
  await admin.getByRole("link", { name: "Proposed change" }).click();
  await checkPage(admin, "amendment");
  const [, , hash] = (await admin.getByText("manyseal endorse").textContent()).split(" ");
  assert.ok((await demo.runCommand("endorse", hash, "--identity", "admin.key", "--yes")).includes(fingerprint));
  await page.getByRole("heading", { name: "Inbox" }).waitFor();
}

test("enrols a new approver, whose approval produces a valid signature", async () => {
  await newcomer.goto(demo.invitation_url);
  await checkPage(newcomer, "invitation");
  await enrolApprover(newcomer, demo.invitation_url);
  await newcomer.getByRole("region", { name: "Waiting for you" }).getByRole("link").click();
  await waitForText(newcomer, "Example Supplies Ltd");
  await checkPage(newcomer, "request");
  await clickButton(newcomer, "Approve");
  await waitForText(newcomer, "Signed by signer-");
  await checkPage(newcomer, "request-signed");

  const { signature } = await demo.waitForOutcome(demo.waiting_session);
  writeFileSync(demo.resolvePath("payment.json.sig"), Buffer.from(signature, "base64"));
  await demo.runCommand("verify", "payment.json", "--key", demo.second_key, "--context", "payments");
  assert.equal((await newcomer.goto(demo.invitation_url)).status(), 404);
  await checkPage(newcomer, "error");
});

test("signs in with a passkey by keyboard, and redirects to the requested page", async () => {
  await newcomer.goto(demo.url);
  await waitForText(newcomer, "Nothing needs you");
  await checkPage(newcomer, "inbox-empty");
  await clickButton(newcomer, "Sign out");
  await newcomer.goto(`${demo.url}/keys`);
  await checkPage(newcomer, "sign-in");
  for (const key of ["Tab", "Enter"]) await newcomer.keyboard.press(key);
  await newcomer.waitForURL(`${demo.url}/keys`);
});

test("enrols an approver without an authenticator, and shows each vote live", async () => {
  const other = await createUserPage(browser, { hasAuthenticator: false });
  await inviteApprover(other, "no-device", "Continue without a passkey");
  await newcomer.goto(demo.url);
  const message = '{"release": "4.2.0", "channel": "stable"}';
  const id = await demo.submitRequest(message, { key: demo.key, id: "release-4.2.0" });
  await demo.submitRequest("Rotate the intermediate CA on 1 March.", { id: "change-218", seconds: 7200 });
  await waitForText(newcomer, "Rotate the intermediate");
  assert.match(await newcomer.getByRole("timer").first().textContent(), /^[45] min \d+ s left$/);
  await checkPage(newcomer, "inbox");

  for (const page of [newcomer, other]) await page.getByRole("link", { name: "release-4.2.0" }).click();
  await other.getByLabel("Reason").fill("Matches the build log.");
  await clickButton(newcomer, "Approve");
  await waitForText(other, "newcomer approved");
  assert.equal(await other.getByLabel("Reason").inputValue(), "Matches the build log.", "the input is preserved");
  await checkPage(other, "request-half-approved");
  await clickButton(other, "Approve");
  await waitForText(newcomer, "Matches the build log.");
  assert.equal((await demo.waitForOutcome(id)).state, "signed");
});

test("a rejection needs a reason and a verified user, and ends the request", async () => {
  const id = await demo.submitRequest("not this one", { id: "to-reject" });
  await newcomer.goto(`${demo.url}/requests/${id}`);
  await clickButton(newcomer, "Reject");
  await waitForText(newcomer, "Say why");
  await newcomer.getByLabel("Reason").fill("Wrong payee.\nAsk again.");
  await newcomer.sendAuthenticatorCommand("setResponseOverrideBits", { isBadUV: true });
  await clickButton(newcomer, "Reject");
  await newcomer.getByRole("alert").getByText(/is not by a key|prompt was closed/).waitFor();
  await newcomer.sendAuthenticatorCommand("setResponseOverrideBits", { isBadUV: false });
  await clickButton(newcomer, "Reject");
  await waitForText(newcomer, "forbids it");
  await checkPage(newcomer, "request-rejected");
  assert.equal((await demo.waitForOutcome(id)).approvals[0].reason, "Wrong payee.\nAsk again.");
});

test("shows an error for a vote on a signed request", async () => {
  const id = await demo.submitRequest("too late");
  await newcomer.goto(`${demo.url}/requests/${id}`);
  await newcomer.getByLabel("Reason").fill("Stop.");
  await newcomer.route(`**/requests/${id}`, async (delayedVote) => {
    await demo.runCommand("approve", id, "--identity", "approver-1.key", "--yes");
    await waitForText(newcomer, "Signed by signer-");
    await delayedVote.continue();
  });
  await clickButton(newcomer, "Reject");
  await newcomer.getByRole("alert").getByText("The session is signed already").waitFor();
});

test("passkeys of each algorithm that devices offer can approve", async () => {
  for (const [name, algorithm] of [["rs256", -257], ["eddsa", -8]]) {
    const page = await createUserPage(browser);
    await page.addInitScript((alg) => {
      const create = navigator.credentials.create.bind(navigator.credentials);
      navigator.credentials.create = ({ publicKey }) =>
        create({ publicKey: { ...publicKey, pubKeyCredParams: [{ type: "public-key", alg }] } });
    }, algorithm);
    await page.goto(await demo.runCommand("invite", name, "--groups", "approvers"));
    await clickButton(page, "Make a passkey");
    await waitForText(page, "Nearly there");
    await demo.endorsePendingAmendment();
    const id = await demo.submitRequest(name);
    await page.getByRole("link", { name: `${name} From` }).click();
    await clickButton(page, "Approve");
    assert.equal((await demo.waitForOutcome(id)).state, "signed");
  }
});

test("escapes untrusted text on every page, and marks invisible characters", async () => {
  const markup = '"><img src=x onerror=alert(1)><script>alert(1)</script>';
  const message = JSON.stringify({ [markup]: markup, to: "safe\u202Egpj.exe\u200B", deep: [{ n: 1.5, none: null }] });
  const id = await demo.submitRequest(message, { id: markup, note: markup, context: btoa(markup) });
  const pages = ["/", `/history?id=${encodeURIComponent(markup)}`, `/history?state=${encodeURIComponent(markup)}`];
  const assertNoInjectedElements = async () =>
    assert.equal(await newcomer.locator("img, script:not([src])").count(), 0);
  for (const path of [...pages, `/requests/${id}`]) {
    await newcomer.goto(demo.url + path);
    await assertNoInjectedElements();
  }
  assert.equal(await newcomer.getByText(markup, { exact: true }).count(), 5);
  assert.deepEqual(await newcomer.locator("mark").allTextContents(), ["U+202E", "U+200B"]);
  await waitForText(newcomer, "Note from demo-ed25519");
  await checkPage(newcomer, "request-hostile");
  await newcomer.getByLabel("Reason").fill(markup);
  await clickButton(newcomer, "Reject");
  await waitForText(newcomer, "forbids it");
  await assertNoInjectedElements();
});

test("renders each message format", async () => {
  const encodeJwtPart = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");
  const jwt = `${encodeJwtPart({ alg: "ML-DSA-65" })}.${encodeJwtPart({ sub: "build-7", exp: 1900000000 })}`;
  const { publicKey } = generateKeyPairSync("ed25519");
  for (const [name, message, fields, expectedText] of [
    ["jwt", jwt, {}, "build-7"],
    ["certificate", rootCertificates[0], {}, "not_after"],
    ["ambiguous", '{"amount": 1, "amount": 1000000}', {}, "the key `amount` appears twice"],
    ["binary", publicKey.export({ type: "spki", format: "der" }), {}, "30 2a 30 05"],
    ["blind", null, { key: demo.key, mu: btoa("m".repeat(64)) }, "This is blind signing"],
  ]) {
    await newcomer.goto(`${demo.url}/requests/${await demo.submitRequest(message, { id: name, ...fields })}`);
    await waitForText(newcomer, expectedText);
    await checkPage(newcomer, `request-${name}`);
  }
});

test("hides the Approve button while a message is truncated", async () => {
  const id = await demo.submitRequest(`${"padding ".repeat(100_000)}and pay a stranger`);
  await newcomer.goto(`${demo.url}/requests/${id}`);
  const approve = newcomer.getByRole("button", { name: "Approve" });
  assert.deepEqual([await approve.count(), await newcomer.getByText("pay a stranger").count()], [0, 0]);
  await newcomer.getByRole("link", { name: "Show the whole message" }).last().click();
  await waitForText(newcomer, "pay a stranger");
  await approve.click();
  assert.equal((await demo.waitForOutcome(id)).state, "signed");
});

test("every item of a batch is shown before it can be approved", async () => {
  const createBatchItem = (n) => ({
    message: btoa(JSON.stringify({ to: `payee-${n}`, amount: n })),
    context: btoa("pay"),
  });
  const submitBatch = (length) =>
    demo.submitRequest(null, { batch: Array.from({ length }, (_, n) => createBatchItem(n + 1)) });
  await newcomer.goto(`${demo.url}/requests/${await submitBatch(3)}`);
  await waitForText(newcomer, "payee-3");
  await checkPage(newcomer, "request-batch");

  const id = await submitBatch(150);
  await newcomer.goto(`${demo.url}/requests/${id}`);
  const approve = newcomer.getByRole("button", { name: "Approve" });
  assert.deepEqual([await approve.count(), await newcomer.getByText("payee-150").count()], [0, 0]);
  await newcomer.getByRole("link", { name: "Show the whole batch" }).first().click();
  await newcomer.getByText("payee-150").waitFor({ state: "attached" });
  await newcomer.getByRole("button", { name: "Reject", exact: true }).waitFor();
  assert.equal(await approve.count(), 1);
});

test("paginates the inbox and the history, and filters the history", async () => {
  await newcomer.goto(`${demo.url}/history`);
  await checkPage(newcomer, "history");
  const listRowIds = () => newcomer.locator("tbody th a").allTextContents();
  await newcomer.getByLabel("State").selectOption("rejected");
  await newcomer.getByLabel("Exact id").fill(" to-reject ");
  await Promise.all([newcomer.waitForURL(/state=rejected/), clickButton(newcomer, "Filter")]);
  assert.deepEqual(await listRowIds(), ["to-reject"]);
  await newcomer.getByLabel("To (UTC)").fill("2020-01-01");
  await clickButton(newcomer, "Filter");
  await waitForText(newcomer, "No requests match");

  const ids = Array.from({ length: 60 }, (_, n) => `batch-${n}`);
  const sessions = [];
  for (const id of ids) sessions.push(await demo.submitRequest(id, { id }));
  await newcomer.goto(demo.url);
  await newcomer.getByRole("link", { name: "Less urgent" }).click();
  await waitForText(newcomer, "batch-59");
  for (const session of sessions) await demo.callApi(`/sessions/${session}/cancel`, { method: "POST" });
  await newcomer.goto(`${demo.url}/history?state=cancelled&key=${demo.second_key}&requester=demo-ed25519`);
  const first = await listRowIds();
  await Promise.all([newcomer.waitForURL(/before=/), newcomer.getByRole("link", { name: "Older" }).click()]);
  assert.deepEqual([...first, ...(await listRowIds())], ids.reverse());
});

test("paginates the audit log, and loads the API documentation without third-party requests", async () => {
  await admin.getByRole("link", { name: "Audit" }).click();
  await waitForText(admin, "session.cancelled");
  await checkPage(admin, "audit");
  await Promise.all([admin.waitForURL(/before=/), admin.getByRole("link", { name: "Older entries" }).click()]);
  await admin.getByRole("link", { name: "session.requested" }).first().click();
  await admin.waitForURL(/requests/);

  const reader = await createUserPage(browser, { hasAuthenticator: false });
  const origins = new Set();
  reader.on("request", (request) => origins.add(new URL(request.url()).origin));
  await reader.goto(`${demo.url}/docs`);
  await waitForText(reader, "Request a signature");
  assert.deepEqual([...origins], [demo.url]);
});

test("shows the live progress of a round of a private sum", async () => {
  await admin.getByRole("link", { name: "Sums" }).click();
  await waitForText(admin, "No rounds yet");
  const banks = ["ash", "birch", "cedar"];
  for (const bank of banks) await demo.runCommand("identity", bank, "--unencrypted");
  const contributors = banks.map((bank) => `${bank} = "${bank}.pub"`).join(", ");
  const terms = ['name = "reserves"', "length = 1", "decimals = 2", "bound = 100", "minimum = 2"];
  writeFileSync(demo.resolvePath("cohort.toml"), [...terms, `contributors = { ${contributors} }`].join("\n"));
  writeFileSync(demo.resolvePath("own.csv"), "1.50");
  const cohort = await demo.runCommand("sum", "create", "cohort.toml");
  const contributeToRound = (bank, round) =>
    demo.runCommand("sum", "contribute", cohort, "own.csv", "--identity", `${bank}.key`, "--round", round);

  const first = await demo.runCommand("sum", "open", cohort);
  for (const bank of banks) await contributeToRound(bank, first);
  await waitForText(admin, "Summed");
  await waitForText(admin, "verifies no total");
  await demo.runCommand("sum", "open", cohort, "--window", "1s");
  await contributeToRound("ash", await demo.runCommand("sum", "open", cohort));
  await waitForText(admin, "1 of 3 have contributed; it needs 2");
  await waitForText(admin, "Only 0 contributors took part");
  await checkPage(admin, "sums");
});

test("shows the live status of keys, signers and the enclave", async () => {
  await admin.goto(`${demo.url}/keys`);
  await checkPage(admin, "keys");
  await admin.getByRole("link", { name: "payments" }).click();
  await waitForText(admin, 'context.approvals["approvers"] >= 1');
  await waitForText(admin, "All 3 of its committee compute");
  await checkPage(admin, "key");
  await admin.getByRole("link", { name: "Enclave" }).click();
  await admin.getByRole("listitem").filter({ hasText: "Nonce" }).getByRole("img", { name: "Passed" }).waitFor();
  await checkPage(admin, "enclave");
  await admin.getByRole("link", { name: "Signers" }).click();
  await waitForText(admin, "3 of 3");
  demo.killProcess(demo.pids.signers[0]);
  await waitForText(admin, "2 of 3");
  await checkPage(admin, "signers");
});

test("signs out a removed approver immediately, and reports a lost connection to the host", async () => {
  await newcomer.goto(demo.url);
  await demo.amendCharter("charter", "amend", "--remove-approver", "newcomer");
  await clickButton(newcomer, "Sign in with a passkey");
  await waitForText(newcomer, "The charter does not list this key");

  const restart = demo.killProcess(demo.pids.host);
  await waitForText(admin, "The connection is lost");
  restart();
  await admin.getByRole("heading", { name: "Sign in" }).waitFor();
});
