// Helpers that drive Chromium.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { join } from "node:path";

import axe from "axe-core";
import { chromium } from "playwright-core";

const VIEWPORTS = { desktop: { width: 1280, height: 800 }, phone: { width: 360, height: 740 } };

export function launchBrowser() {
  const findCommand = "command -v chromium || command -v chromium-browser || command -v google-chrome";
  const executablePath = process.env.CHROMIUM ?? execSync(findCommand, { encoding: "utf8" }).trim();
  // Playwright disables the browser's background networking. No name but `localhost` resolves in any case.
  const args = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"];
  return chromium.launch({ executablePath, args });
}

/** Returns a page in a new browser context, with a virtual authenticator if `hasAuthenticator` is true. */
export async function createUserPage(browser, { hasAuthenticator = true } = {}) {
  const settings = { viewport: VIEWPORTS.desktop, locale: "en-GB", timezoneId: "Europe/Berlin" };
  const context = await browser.newContext(settings);
  const page = await context.newPage();
  page.errors = [];
  page.on("pageerror", (error) => page.errors.push(error.message));
  page.on("console", (line) => /Content Security Policy|Trusted/.test(line.text()) && page.errors.push(line.text()));
  const session = await context.newCDPSession(page);
  await session.send("WebAuthn.enable");
  if (hasAuthenticator) {
    const capabilities = { hasResidentKey: true, hasUserVerification: true, isUserVerified: true };
    const options = { protocol: "ctap2", transport: "internal", ...capabilities };
    const { authenticatorId } = await session.send("WebAuthn.addVirtualAuthenticator", { options });
    page.sendAuthenticatorCommand = (command, parameters) =>
      session.send(`WebAuthn.${command}`, { authenticatorId, ...parameters });
  }
  return page;
}

export const clickButton = (page, name) => page.getByRole("button", { name, exact: true }).click();

export const waitForText = (page, text) => page.getByText(text).first().waitFor();

/** Accepts the invitation at `link`, which the demo endorses automatically, and waits for the inbox. */
export async function enrolApprover(page, link, button = "Make a passkey") {
  await page.goto(link);
  await clickButton(page, button);
  await page.getByRole("heading", { name: "Inbox" }).waitFor();
  return page;
}

/**
 * Checks `page` for accessibility violations, overflow and script errors, in each viewport and colour scheme.
 * If `SCREENSHOTS` is set, saves screenshots in that directory.
 */
export async function checkPage(page, name) {
  await page.locator(":root.ready").waitFor();
  await page.evaluate(axe.source);
  for (const [size, viewport] of Object.entries(VIEWPORTS).reverse()) {
    for (const colorScheme of ["dark", "light"]) {
      await Promise.all([page.setViewportSize(viewport), page.emulateMedia({ colorScheme })]);
      const label = `${name}-${size}-${colorScheme}`;
      const { violations } = await page.evaluate(() => window.axe.run({ preload: false }));
      assert.deepEqual(violations.map(({ id, nodes }) => `${label}: ${id} at ${nodes[0].html}`), []);
      const overflows = await page.evaluate(() => document.documentElement.scrollWidth > innerWidth);
      assert.ok(!overflows, `${label} overflows horizontally`);
      const directory = process.env.SCREENSHOTS;
      if (directory) await page.screenshot({ path: join(directory, `${label}.png`), fullPage: true, caret: "initial" });
    }
  }
  assert.deepEqual(page.errors, []);
}
