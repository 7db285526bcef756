"""Follows Hermes' turns through its hooks. Hermes logs and survives an error in any of these."""

from typing import Any

from .sidecar import NAME
from .turns import Turns
from .waking import Waker

TERMINAL = "cli"
# Hermes may reach a plugin's tools through its own tool_* ones, which are then no sign of other work.
OWN_TOOLS = ("mesh_", "tool_")


class Hooks:
    def __init__(self, ctx: Any, turns: Turns, waker: Waker) -> None:
        self._ctx, self._turns, self._waker = ctx, turns, waker

    def register(self) -> None:
        # Not pre_tool_call: an error or a delay there blocks the tool.
        for hook in (
            self.pre_llm_call,
            self.post_tool_call,
            self.pre_approval_request,
            self.on_session_end,
        ):
            self._ctx.register_hook(hook.__name__, hook)

    def pre_llm_call(self, **turn: Any) -> dict[str, str] | None:
        """Runs once at the start of a turn."""
        platform = turn.get("platform")
        woken = platform == NAME or turn.get("user_message") == self._waker.last_prompt
        # A subagent's prompt is no sign of a person, and the mail is its parent's to read.
        own = woken or bool(turn.get("parent_session_id"))
        notice = self._turns.begin(turn, own)
        if woken:
            self._waker.taken()
        if platform == TERMINAL and not self._waker.attached:
            self._waker.attach(TERMINAL, self._ctx.inject_message)
        return {"context": notice} if notice and not own else None

    def post_tool_call(self, tool_name: str = "", **turn: Any) -> None:
        self._turns.heard(turn)
        self._turns.tell("tool", own=tool_name.startswith(OWN_TOOLS))

    def pre_approval_request(self, **_: Any) -> None:
        self._turns.tell("waiting")

    def on_session_end(self, **turn: Any) -> None:
        """Despite its name this ends each turn, and it alone has the agent's own verdict."""
        spoiled = turn.get("failed") or turn.get("interrupted")
        self._turns.end(turn, well=turn.get("completed") is True and not spoiled)
