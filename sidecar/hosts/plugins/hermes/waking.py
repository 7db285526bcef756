"""Turns the sidecar's wake notices into prompts, once the agent is idle."""

import threading
import time
from collections.abc import Callable

from .rpc import Json
from .sidecar import Sidecar, log
from .turns import Turns

# How often to look for a dead sidecar or a finished turn, and the longest pause after errors.
TICK, LAST_PAUSE = 1.0, 60.0
# How long Hermes may take to begin the turn for a prompt, before another is offered.
START_WAIT = 60.0


class Waker:
    """Prompts only with notices, which hold counts: no peer's text can pass for a command."""

    def __init__(self, sidecar: Sidecar, turns: Turns) -> None:
        self.last_prompt = ""
        self._sidecar, self._turns = sidecar, turns
        self._target: tuple[str, Callable[[str], object]] | None = None
        self._notice: Json | None = None
        self._offered_until = 0.0
        self._lock = threading.Lock()
        self._changed = threading.Event()
        self._closed = False
        sidecar.on_wake = self._receive
        threading.Thread(target=self._run, name="meshmail-wake", daemon=True).start()

    def attach(self, platform: str, prompt: Callable[[str], object]) -> None:
        self._target = platform, prompt
        self._changed.set()

    def detach(self) -> None:
        self._target = None

    @property
    def attached(self) -> bool:
        return self._target is not None

    def taken(self) -> None:
        """Hermes has finished with the last prompt, or begun its turn."""
        self._offered_until = 0.0

    def close(self) -> None:
        self._closed = True
        self._changed.set()

    def _receive(self, notice: Json) -> None:
        with self._lock:
            self._notice = notice
        self._changed.set()

    def _run(self) -> None:
        pause = TICK
        while True:
            self._changed.wait(pause if self._target else None)
            self._changed.clear()
            if self._closed:
                return
            try:
                if target := self._target:
                    self._sidecar.subscribe()
                    self._offer(*target)
                pause = TICK
            except Exception as error:  # noqa: BLE001 - without this thread nothing wakes the agent
                log.warning("cannot wake the agent: %s", error)
                pause = min(2 * pause, LAST_PAUSE)

    def _offer(self, platform: str, prompt: Callable[[str], object]) -> None:
        if self._turns.busy(platform) or time.monotonic() < self._offered_until:
            return
        with self._lock:
            notice, self._notice = self._notice, None
        if notice and self._stands(notice):
            self.last_prompt = notice["text"]
            self._offered_until = time.monotonic() + START_WAIT
            prompt(notice["text"])

    def _stands(self, notice: Json) -> bool:
        """A turn may have read the mail since the notice came."""
        self._turns.settle()
        status = self._sidecar.call("tools/call", name="mesh_status")
        if status.get("isError"):
            return True
        unread = status["data"]["unread"]
        return any(notice.get(kind) and unread.get(kind) for kind in ("mail", "mentions", "posts"))
