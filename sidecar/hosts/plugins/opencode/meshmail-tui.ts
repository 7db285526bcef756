// Written by `meshmail connect opencode`, and removed by `meshmail disconnect opencode`.
// Only the terminal interface knows which session is on screen. This tells plugin/meshmail.ts.
import type { TuiPluginModule } from "@opencode-ai/plugin/tui";
import { createEffect } from "solid-js";

const plugin: TuiPluginModule = {
  id: "meshmail",
  tui: (api) => {
    let sent: Promise<unknown> = Promise.resolve();
    createEffect(() => {
      const route = api.route.current;
      const session = route.name === "home" ? "" : "params" in route ? route.params?.sessionID : undefined;
      // With --continue, a placeholder stands until the session is known.
      if (typeof session !== "string" || session === "dummy") return;
      const body = { type: "tui.command.execute", properties: { command: `meshmail.shown:${session}` } } as const;
      sent = sent.then(() => api.client.tui.publish({ body })).catch(() => undefined);
    });
    return Promise.resolve();
  },
};

export default plugin;
