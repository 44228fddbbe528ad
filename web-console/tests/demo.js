// Runs `manyseal demo` as a child process, and drives it through the CLI and the REST API.

import { execFile, spawn } from "node:child_process";
import { createHash, createPrivateKey, randomUUID, sign } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

const PROGRAM = resolve(process.env.MANYSEAL ?? "../target/debug/manyseal");

export async function waitUntil(description, predicate) {
  for (const startedAt = Date.now(); Date.now() - startedAt < 120_000; await sleep(20)) {
    const result = await predicate();
    if (result) return result;
  }
  throw new Error(`timed out waiting until ${description}`);
}

export class Demo {
  directory = mkdtempSync(join(tmpdir(), "manyseal-"));
  restartedProcesses = [];

  static async start(...options) {
    const demo = new Demo();
    const args = ["demo", "--port", "0", "--dir", demo.directory, ...options];
    demo.process = spawn(PROGRAM, args, { stdio: ["ignore", "ignore", "inherit"] });
    const isReadyOrExited = () => existsSync(demo.resolvePath("demo.json")) || demo.process.exitCode !== null;
    await waitUntil("the demo is ready", isReadyOrExited);
    Object.assign(demo, JSON.parse(readFileSync(demo.resolvePath("demo.json"))));
    // Node may resolve `localhost` to IPv6 alone.
    demo.api = `${demo.url.replace("localhost", "127.0.0.1")}/v1`;
    return demo;
  }

  async stop() {
    for (const child of [...this.restartedProcesses, this.process]) child.kill();
    await once(this.process, "exit");
    rmSync(this.directory, { recursive: true, maxRetries: 5 });
  }

  resolvePath = (name) => join(this.directory, name);

  async runCommand(...args) {
    const options = { cwd: this.directory };
    const { stdout } = await promisify(execFile)(PROGRAM, ["--config", "client.toml", ...args], options);
    return stdout.trim();
  }

  async amendCharter(...args) {
    const file = `${randomUUID()}.json`;
    await this.runCommand(...args, "--out", file);
    await this.runCommand("endorse", file, "--identity", "admin.key", "--yes");
    await this.runCommand("charter", "submit", file);
  }

  async endorsePendingAmendment() {
    const hash = (await this.runCommand("charter", "pending")).slice(0, 64);
    await this.runCommand("endorse", hash, "--identity", "admin.key", "--yes");
  }

  /** Kills the process `pid`, and returns a function that restarts it. */
  killProcess(pid) {
    const args = readFileSync(`/proc/${pid}/cmdline`, "utf8").split("\0").slice(1, -1);
    process.kill(pid, "SIGKILL");
    return () => this.restartedProcesses.push(spawn(PROGRAM, args, { stdio: "ignore" }));
  }

  async callApi(path, { headers, ...options } = {}) {
    const authorization = `Bearer ${this.token}`;
    const response = await fetch(this.api + path, { ...options, headers: { authorization, ...headers } });
    const reply = await response.json();
    if (!response.ok) throw new Error(reply.detail);
    return reply;
  }

  /** Submits a signing request, by default for the second key, and returns the session's id. */
  async submitRequest(message, { seconds = 300, ...fields } = {}) {
    const body = JSON.stringify({
      type: "sign",
      id: randomUUID(),
      requester: "demo-ed25519",
      key: this.second_key,
      message: message === null ? null : Buffer.from(message).toString("base64"),
      issued_at: new Date(),
      expires_at: new Date(Date.now() + seconds * 1000),
      ...fields,
    });
    const key = createPrivateKey(readFileSync(this.resolvePath("demo-ed25519.key")));
    const headers = { "manyseal-signature": sign(null, Buffer.from(body), key).toString("base64") };
    await this.callApi("/sessions", { method: "POST", body, headers });
    return createHash("sha256").update(body).digest("hex");
  }

  waitForOutcome = (id) => this.callApi(`/sessions/${id}`, { headers: { prefer: "wait=60" } });
}
