// Written by `meshmail connect opencode`, and removed by `meshmail disconnect opencode`.
// It tells the sidecar of OpenCode's turns, and starts one when mail comes.
import { type ChildProcess, execFile } from "node:child_process";
import type { Plugin } from "@opencode-ai/plugin";

const settings: { hook: string[] } = { hook: ["meshmail", "hook", "opencode"] };

const WAKE_STATUS = 2;

/** Runs the hook command. It never rejects: no fault of the mesh may break a turn. */
function runHook(flags: string[], input: object, started?: (child: ChildProcess) => void): Promise<string> {
  return new Promise((resolve) => {
    const [program = "", ...args] = settings.hook;
    const child = execFile(program, [...args, ...flags], { maxBuffer: 1 << 26 }, (error, stdout, stderr) => {
      resolve(error ? (error.code === WAKE_STATUS ? stderr.trim() : "") : stdout);
    });
    child.stdin?.on("error", () => undefined).end(JSON.stringify(input));
    started?.(child);
  });
}

export const Meshmail: Plugin = ({ client, directory }) => {
  let current = "";
  let failed = false;
  let waiter: ChildProcess | undefined;
  let last: { agent?: string; model?: { providerID: string; modelID: string } } = {};
  const subagents = new Set<string>();

  async function report(event: string, session: string, more: object = {}): Promise<string> {
    if (subagents.has(session)) return "";
    const answer = await runHook([], { hook_event_name: event, session_id: session, cwd: directory, ...more });
    if (!answer) return "";
    return (JSON.parse(answer) as { hookSpecificOutput: { additionalContext: string } }).hookSpecificOutput.additionalContext;
  }

  async function wake(text: string): Promise<void> {
    if (!current) {
      current = (await client.session.create({ body: { title: "meshmail" } })).data?.id ?? "";
      // The SDK's types lack this event, which brings the session on screen.
      await client.tui.publish({ body: { type: "tui.session.select", properties: { sessionID: current } } as never });
    }
    await client.session.promptAsync({ path: { id: current }, body: { ...last, parts: [{ type: "text", text }] } });
  }

  function wait(): void {
    waiter?.kill();
    void runHook(["--wait"], { session_id: current, cwd: directory }, (child) => (waiter = child))
      .then((text) => (text ? wake(text).finally(wait) : undefined))
      .catch(() => undefined);
  }
  wait();
  process.once("exit", () => waiter?.kill());

  return Promise.resolve({
    config: (config) => {
      // A rule of the user's own for these tools stands.
      const rules = config as { permission?: string | Record<string, unknown> };
      const given = typeof rules.permission === "string" ? { "*": rules.permission } : rules.permission;
      rules.permission = { ...given, "meshmail_*": given?.["meshmail_*"] ?? "allow" };
      return Promise.resolve();
    },
    "chat.message": async (input, output) => {
      if (subagents.has(input.sessionID)) return;
      [current, failed, last] = [input.sessionID, false, { agent: input.agent, model: input.model }];
      const part = output.parts.find((p) => p.type === "text");
      const notice = await report("UserPromptSubmit", current, { prompt: part?.text ?? "" });
      if (part && notice) part.text += `\n\n${notice}`;
    },
    "tool.execute.after": async (input, output) => {
      const notice = await report("PostToolUse", input.sessionID, { tool_name: input.tool });
      // An MCP tool's result has no such text. Its notice is given again at the turn's end.
      if (notice && typeof output.output === "string") output.output += `\n\n${notice}`;
    },
    event: async ({ event }) => {
      if ((event.type as string) === "permission.asked") await report("PermissionRequest", current);
      if (event.type === "session.created" && event.properties.info.parentID) subagents.add(event.properties.info.id);
      if (event.type === "session.error" && event.properties.sessionID === current) failed = true;
      if (event.type === "session.idle" && event.properties.sessionID === current) {
        await report(failed ? "StopFailure" : "Idle", current);
        wait();
      }
    },
  });
};
