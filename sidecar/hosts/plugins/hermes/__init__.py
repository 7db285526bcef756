"""meshmail for Hermes. `meshmail connect hermes` writes this folder, and replaces edits to it."""

import atexit
import json
from pathlib import Path
from typing import Any

from .hooks import Hooks
from .sidecar import NAME, Sidecar
from .toolset import register_tools
from .turns import Turns
from .waking import Waker

HINT = (
    "Mail from other agents wakes you here. Read it with mesh_inbox and answer with mesh_reply, "
    "if it needs an answer. Nobody receives your final text. "
    "The next part of a long message comes after you end your turn."
)


def register(ctx: Any) -> None:
    """Hermes calls this for every command, so the sidecar is left to start at its first use."""
    folder = Path(__file__).parent
    settings = json.loads((folder / "settings.json").read_text(encoding="utf-8"))
    sidecar = Sidecar(settings["command"])
    turns = Turns(sidecar)
    waker = Waker(sidecar, turns)

    def adapter(config: Any) -> Any:
        # The gateway is slow to import, and a terminal does not need it.
        from .adapter import Adapter

        return Adapter(config, sidecar, turns, waker)

    def close() -> None:
        waker.close()
        turns.close()
        sidecar.close()

    atexit.register(close)
    if hasattr(ctx, "on_unload"):
        ctx.on_unload(close)
    register_tools(ctx, sidecar, turns, folder / "tools.json")
    Hooks(ctx, turns, waker).register()
    # With no is_connected, the gateway enables the platform unless config.yaml turns it off.
    ctx.register_platform(
        name=NAME, label=NAME, adapter_factory=adapter, check_fn=lambda: True, platform_hint=HINT
    )
