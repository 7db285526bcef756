"""Offers the sidecar's tools to the model, and passes calls on unchanged."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .rpc import Json, SidecarError
from .sidecar import NAME, Sidecar
from .turns import Turns

# Hermes may cut a result at 8,000 characters. This fits even with the fifth that JSON escapes can add.
BUDGET = 6500


def register_tools(ctx: Any, sidecar: Sidecar, turns: Turns, cache: Path) -> None:
    for tool in _listed(sidecar, cache):
        name, description = tool["name"], tool["description"]
        ctx.register_tool(
            name=name,
            toolset=NAME,
            schema={"name": name, "description": description, "parameters": tool["inputSchema"]},
            handler=_handler(name, sidecar, turns),
            description=description,
        )


def _listed(sidecar: Sidecar, cache: Path) -> list[Json]:
    """Returns tools/list, asked once for each build of meshmail."""
    binary = os.stat(sidecar.argv[0])
    build = [binary.st_size, binary.st_mtime_ns]
    known: list[Json] = []
    with suppress(OSError, ValueError, KeyError, TypeError):
        saved = json.loads(cache.read_bytes())
        known = saved["tools"]
        if saved["build"] == build:
            return known
    try:
        tools = sidecar.tools()
    except SidecarError:
        if known:  # an older list is better than no mail
            return known
        raise
    with suppress(OSError):
        cache.write_text(json.dumps({"build": build, "tools": tools}), encoding="utf-8")
    return tools


def _handler(name: str, sidecar: Sidecar, turns: Turns) -> Callable[..., str]:
    def handle(arguments: Any, **ids: Any) -> str:
        turn = turns.current(ids)  # taken first, since it may end while the call waits
        try:
            result = sidecar.call("tools/call", name=name, arguments=arguments, budget=BUDGET)
        except SidecarError as error:
            return _failure(f"meshmail: {error}")
        if result.get("isError"):
            return _failure(result["text"])
        if not (arguments or {}).get("peek"):
            shown = (result.get("data") or {}).get("shown") or []
            turns.carry(turn, [item["id"] for item in shown])
        return str(result["text"])

    return handle


def _failure(text: str) -> str:
    """The shape by which Hermes knows a failed call."""
    return json.dumps({"error": text}, ensure_ascii=False)
