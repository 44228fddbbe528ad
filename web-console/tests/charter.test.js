// The Charter page, and passkeys from password managers.

import assert from "node:assert/strict";
import { hash } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { after, before, test } from "node:test";

import { checkPage, clickButton, createUserPage, launchBrowser, waitForText } from "./browser.js";
import { Demo } from "./demo.js";

let browser, demo, admin;

before(async () => {
  [browser, demo] = await Promise.all([launchBrowser(), Demo.start("--threshold", "2", "--signers", "2")]);
  admin = await createUserPage(browser);
  await admin.goto(await demo.runCommand("console", "--identity", "admin.key"));
});

after(() => Promise.all([browser.close(), demo.stop()]));

/** Writes the next charter as `edit` changes it, and has the administrator endorse and submit it. */
async function submitAmendment(file, edit) {
  await demo.runCommand("charter", "amend", "--valid-for-days", "400", "--out", file);
  const document = JSON.parse(readFileSync(demo.resolvePath(file)));
  const terms = JSON.parse(Buffer.from(document.body, "base64"));
  edit(terms);
  document.body = Buffer.from(JSON.stringify(terms)).toString("base64");
  writeFileSync(demo.resolvePath(file), JSON.stringify(document));
  await demo.runCommand("endorse", file, "--identity", "admin.key", "--yes");
  await demo.runCommand("charter", "submit", file);
}

test("shows an invitation link only with the name for which it was created", async () => {
  await admin.goto(`${demo.url}/charter`);
  const link = admin.getByText("/invitations/");
  const inviteAlice = async () => {
    await admin.getByLabel("Name").fill("alice");
    await clickButton(admin, "Make a link");
    await link.waitFor();
  };
  await inviteAlice();
  await admin.getByLabel("Name").fill("bob");
  await admin.getByLabel("Groups").fill("not/a/group");
  await clickButton(admin, "Make a link");
  await admin.getByRole("alert").getByText(/1 to 64/).waitFor();
  assert.equal(await link.count(), 0);
  await checkPage(admin, "invitation-failed");

  await admin.getByLabel("Groups").fill("");
  await inviteAlice();
  await waitForText(admin, "Send this to alice alone");
  await checkPage(admin, "invitation-made");
  await admin.route("**/invitations", (route) => route.abort(), { times: 1 });
  await clickButton(admin, "Make a link");
  await waitForText(admin, "The console cannot be reached");
  assert.equal(await link.count(), 0);
});

test("passkeys of each algorithm enrol when the response's methods throw", async () => {
  for (const algorithm of [-7, -8, -257]) {
    const page = await createUserPage(browser);
    // As KeePassXC and Enpass have done: a plain object with the native prototype, whose methods then throw.
    await page.addInitScript((alg) => {
      const create = navigator.credentials.create.bind(navigator.credentials);
      navigator.credentials.create = async ({ publicKey }) => {
        const pubKeyCredParams = [{ type: "public-key", alg }];
        const { rawId, response } = await create({ publicKey: { ...publicKey, pubKeyCredParams } });
        const { attestationObject, clientDataJSON } = response;
        await window.reportPublicKey([...new Uint8Array(response.getPublicKey())]);
        const prototype = Object.getPrototypeOf(response);
        const mockResponse = Object.setPrototypeOf({ attestationObject, clientDataJSON }, prototype);
        return { rawId, response: mockResponse };
      };
    }, algorithm);
    let expectedFingerprint;
    await page.exposeFunction("reportPublicKey", (der) => (expectedFingerprint = hash("sha256", Buffer.from(der))));
    await page.goto(await demo.runCommand("invite", `manager${algorithm}`));
    await clickButton(page, "Make a passkey");
    assert.equal(await page.locator(".fingerprint").textContent(), expectedFingerprint);
    await demo.endorsePendingAmendment();
    await page.getByRole("heading", { name: "Inbox" }).waitFor();
    await clickButton(page, "Sign out");
    await clickButton(page, "Sign in with a passkey");
    await page.getByRole("heading", { name: "Inbox" }).waitFor();
  }
});

test("a card shows the changed lines of a long policy, and each quorum", async () => {
  const formatRules = (limit) =>
    Array.from({ length: 20 }, (_, index) => `// Unchanged comment ${index}\n`).join("") +
    `permit (principal, action, resource) when { resource.fields.amount <= ${limit} };`;
  await submitAmendment("long-policy.json", (terms) => {
    terms.policies.treasury = { requesters: ["demo"], rules: formatRules(100) };
  });
  await submitAmendment("two-quorums.json", (terms) => {
    terms.policies.treasury.rules = formatRules(999999);
    terms.administrators = { successor: terms.requesters.demo };
  });
  await admin.goto(`${demo.url}/charter`);
  const card = admin.locator("section", { hasText: "Proposed change" });
  assert.match(await card.locator(".added").last().textContent(), /amount <= 999999/);
  assert.match(await card.locator(".removed").last().textContent(), /amount <= 100 /);
  const text = await card.textContent();
  assert.match(text, /Policy treasury/);
  assert.match(text, /Present quorum1 of 1\s+New quorum0 of 1/);
  assert.doesNotMatch(text, /1 of 1 endorsed|Unchanged comment/);
  await checkPage(admin, "charter-two-quorums");
  await card.getByRole("link").first().click();
  await checkPage(admin, "amendment-two-quorums");

  assert.match(await demo.runCommand("charter", "pending"), /1 of 1 in the present one, and by 0 of 1 in the new one/);
  const description = await demo.runCommand("inspect", "two-quorums.json");
  assert.match(description, /Endorsed by 1 of the 1 .*\nEndorsed by 0 of the 1 /);
});
