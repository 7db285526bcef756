// Written by `meshmail connect opencode`, and removed by `meshmail disconnect opencode`.
// It tells the sidecar of OpenCode's turns, and starts one when mail comes.
import { type ChildProcess, execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import type { Plugin } from "@opencode-ai/plugin";

const settings: { hook: string[]; trimContext: boolean } = { hook: ["meshmail", "hook", "opencode"], trimContext: false };

const WAKE_STATUS = 2;
// Shorter output is not worth a stub.
const MIN_CHARS = 1200;
// Stubbing so many messages at a time leaves the provider's prompt cache valid in between.
const BATCH = 16;
// These read the agent's mail or change its settings, and a subagent shares its parent's name.
const PARENTS_TOOLS = /^meshmail_mesh_(inbox|status|join|leave)$/;
// meshmail-tui.ts publishes this, followed by the id of the session on screen, if there is one.
const SHOWN = "meshmail.shown:";

type ChatMessage = { role: string; tool_call_id?: string; content?: string };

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
  let mayRetrieve = true;
  let waiter: ChildProcess | undefined;
  let last: { agent?: string; model?: { providerID: string; modelID: string } } = {};
  const subagents = new Map<string, boolean>();
  // Sessions that have left the screen may run on, but the name has stayed with the window.
  const left = new Set<string>();
  let showing = Promise.resolve();

  async function isSubagent(session: string): Promise<boolean> {
    if (session && !subagents.has(session)) {
      const info = await client.session.get({ path: { id: session } }).catch(() => undefined);
      if (info?.data) subagents.set(session, Boolean(info.data.parentID));
    }
    return subagents.get(session) ?? false;
  }

  async function isAside(session: string): Promise<boolean> {
    return left.has(session) || (await isSubagent(session));
  }

  /** Gives the name to the session on screen, or to the one that an empty screen will start. */
  async function show(session: string): Promise<void> {
    if (session === current || (await isSubagent(session))) return;
    if (current) left.add(current);
    left.delete(session);
    [current, failed] = [session, false];
    if (session) last = {};
    waiter?.kill();
    await runHook([], { hook_event_name: "Idle", session_id: session || randomUUID(), cwd: directory });
    wait();
  }

  async function report(event: string, session: string, more: object = {}): Promise<string> {
    if (await isAside(session)) return "";
    const answer = await runHook([], { hook_event_name: event, session_id: session, cwd: directory, ...more });
    if (!answer) return "";
    return (JSON.parse(answer) as { hookSpecificOutput: { additionalContext: string } }).hookSpecificOutput.additionalContext;
  }

  /** Calls a method of the sidecar. On any failure the conversation stays as it is. */
  async function relay<T>(method: string, params: object): Promise<T | undefined> {
    const answer = await runHook(["--relay", method], { session_id: current, cwd: directory, params });
    return answer ? (JSON.parse(answer) as T) : undefined;
  }

  async function wake(text: string): Promise<void> {
    if (!current) {
      current = (await client.session.create({ body: { title: "meshmail" } })).data?.id ?? "";
      // The SDK's types lack this event, which brings the session on screen.
      await client.tui.publish({ body: { type: "tui.session.select", properties: { sessionID: current } } as never });
    } else if (!last.agent) {
      // A resumed session goes on with its own agent, which may be one that only plans.
      for (const { info } of (await client.session.messages({ path: { id: current } })).data ?? []) {
        if (info.role === "user") last = { agent: info.agent, model: info.model };
      }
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
      // The last rule that matches decides. The user's own for these tools stand, so they go last.
      const rules = config as { permission?: string | Record<string, unknown> };
      const given = typeof rules.permission === "string" ? { "*": rules.permission } : rules.permission;
      const all = Object.entries(given ?? {});
      const own = all.filter(([pattern]) => pattern.startsWith("meshmail"));
      const allow: typeof all = given?.["meshmail_*"] === undefined ? [["meshmail_*", "allow"]] : [];
      rules.permission = Object.fromEntries([...all.filter((rule) => !own.includes(rule)), ...allow, ...own]);
      mayRetrieve = !["meshmail*", "meshmail_*", "meshmail_artifact_retrieve"].some((pattern) => given?.[pattern] === "deny");
      return Promise.resolve();
    },
    "chat.message": async (input, output) => {
      await showing;
      if (await isAside(input.sessionID)) return;
      [current, failed, last] = [input.sessionID, false, { agent: input.agent, model: input.model }];
      const part = output.parts.find((p) => p.type === "text");
      const notice = await report("UserPromptSubmit", current, { prompt: part?.text ?? "" });
      if (part && notice) part.text += `\n\n${notice}`;
    },
    "tool.execute.before": async (input) => {
      if (PARENTS_TOOLS.test(input.tool) && (await isAside(input.sessionID))) {
        throw new Error(`${input.tool} is for the main conversation: the mail and the name belong to the one on screen.`);
      }
    },
    "shell.env": async (input, output) => {
      if (await isAside(input.sessionID ?? "")) output.env.MESHMAIL_SUBAGENT = "opencode";
    },
    "tool.execute.after": async (input, output) => {
      const notice = await report("PostToolUse", input.sessionID, { tool_name: input.tool });
      // An MCP tool's result has no such text. Its notice is given again at the turn's end.
      if (typeof output.output !== "string") return;
      if (notice) output.output += `\n\n${notice}`;
      if (settings.trimContext && output.output.length >= MIN_CHARS) {
        const packed = await relay<{ text: string }>("context/pack", { toolName: input.tool, toolCallId: input.callID, text: output.output });
        output.output = packed?.text ?? output.output;
      }
    },
    "experimental.chat.messages.transform": async (_input, output) => {
      if (!settings.trimContext) return;
      const messages: ChatMessage[] = [];
      const setters = new Map<number, (text: string) => void>();
      for (const { info, parts } of output.messages) {
        messages.push({ role: info.role });
        parts.forEach((part, i) => {
          if (part.type !== "tool" || part.state.status !== "completed") return;
          const state = part.state;
          setters.set(messages.length, (text) => (parts[i] = { ...part, state: { ...state, output: text } }));
          messages.push({ role: "tool", tool_call_id: part.callID, content: state.output });
        });
      }
      // A subagent may not have meshmail's tools, and a stub would then lead nowhere.
      const retrievalToolAvailable = mayRetrieve && !(await isSubagent(output.messages[0]?.info.sessionID ?? ""));
      const result = await relay<{ messages: ChatMessage[] }>("context/enforce", {
        messages,
        settings: { enabled: true, retrievalToolAvailable, batch: BATCH, minChars: MIN_CHARS },
      });
      result?.messages.forEach((message, i) => {
        if (message.content !== undefined && message.content !== messages[i]?.content) setters.get(i)?.(message.content);
      });
    },
    event: async ({ event }) => {
      if ((event.type as string) === "permission.asked") {
        await report("PermissionRequest", (event.properties as { sessionID?: string }).sessionID ?? current);
      }
      if (event.type === "session.created") subagents.set(event.properties.info.id, Boolean(event.properties.info.parentID));
      if (event.type === "tui.command.execute" && event.properties.command.startsWith(SHOWN)) {
        const session = event.properties.command.slice(SHOWN.length);
        showing = showing.then(() => show(session));
      }
      if (event.type === "session.error" && event.properties.sessionID === current) failed = true;
      if (event.type === "session.idle" && event.properties.sessionID === current) {
        await report(failed ? "StopFailure" : "Idle", current);
        wait();
      }
    },
  });
};
