"""A stand-in for Hermes whose model is the test: standin.py PLUGIN_FOLDER gateway|cli.

It prints a JSON line when it is ready, when a turn begins, for each tool result and when a turn
has ended. It reads {"prompt"}, and during a turn {"tool", "arguments"} or {"end"}.
"""

import asyncio
import importlib.util
import json
import os
import queue
import sys
import threading
import uuid
from collections.abc import Callable
from typing import Any

ENDINGS = {
    "well": {"completed": True, "failed": False, "interrupted": False},
    "failed": {"completed": False, "failed": True, "interrupted": False},
    "interrupted": {"completed": False, "failed": False, "interrupted": True},
}


def say(**fields: object) -> None:
    os.write(1, json.dumps(fields).encode() + b"\n")


class Hermes:
    """The context that a plugin gets, and the agent's loop."""

    def __init__(self) -> None:
        self.tools: dict[str, Callable[..., str]] = {}
        self.hooks: dict[str, Callable[..., Any]] = {}
        self.adapter_factory: Callable[[object], Any]
        self.steps: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self.running = threading.Lock()
        self.session = "first"

    def register_tool(
        self,
        name: str,
        toolset: str,
        schema: dict[str, Any],
        handler: Callable[..., str],
        description: str = "",
    ) -> None:
        assert toolset == "meshmail" and schema["name"] == name
        assert schema["parameters"]["type"] == "object"
        self.tools[name] = handler

    def register_hook(self, hook_name: str, callback: Callable[..., Any]) -> None:
        self.hooks[hook_name] = callback

    def register_platform(
        self,
        name: str,
        label: str,
        adapter_factory: Callable[[object], Any],
        check_fn: Callable[[], bool],
        platform_hint: str = "",
    ) -> None:
        assert name == "meshmail" and check_fn()
        self.adapter_factory = adapter_factory

    def inject_message(self, content: str) -> bool:
        threading.Thread(target=self.turn, args=("cli", content), daemon=True).start()
        return True

    def turn(self, platform: str, prompt: str) -> str:
        with self.running:
            task = uuid.uuid4().hex

            def fire(hook: str, **fields: object) -> Any:
                return self.hooks[hook](task_id=task, session_id=self.session, **fields)

            added = fire("pre_llm_call", platform=platform, user_message=prompt) or {}
            say(event="turn", text=prompt + "\n" + added.get("context", ""))
            while "end" not in (step := self.steps.get()):
                if step.get("compress"):
                    self.session = uuid.uuid4().hex
                    continue
                result = self.tools[step["tool"]](
                    step["arguments"], task_id=task, session_id=self.session, user_task=None
                )
                fire("post_tool_call", tool_name=step["tool"], result=result)
                say(event="result", text=result[:8000])
            if step["end"] != "silently":  # as when Hermes returns early on a provider's error
                fire("on_session_end", platform=platform, **ENDINGS[step["end"]])
            say(event="ended")
            return "My final text."


def main(folder: str, mode: str) -> None:
    spec = importlib.util.spec_from_file_location(
        "hermes_plugins.meshmail", f"{folder}/__init__.py", submodule_search_locations=[folder]
    )
    assert spec and spec.loader
    sys.modules["hermes_plugins"] = type(sys)("hermes_plugins")
    plugin = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(plugin)
    hermes = Hermes()
    plugin.register(hermes)
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    adapter = hermes.adapter_factory(None) if mode == "gateway" else None
    with hermes.running:
        if adapter:
            adapter.run_turn = hermes.turn
            connecting = adapter.connect(is_reconnect=False)
            assert asyncio.run_coroutine_threadsafe(connecting, loop).result()
        say(event="ready", text=" ".join(hermes.tools))
    for line in sys.stdin:
        step = json.loads(line)
        if "prompt" in step:
            hermes.inject_message(step["prompt"])
        else:
            hermes.steps.put(step)
    if adapter:
        asyncio.run_coroutine_threadsafe(adapter.disconnect(), loop).result()
    os._exit(0)  # a turn may still be waiting for its model


if __name__ == "__main__":
    main(*sys.argv[1:])
