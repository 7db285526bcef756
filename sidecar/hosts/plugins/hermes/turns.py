"""Ties mail to the turn that read it: confirmed if that turn ends well, released otherwise."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from dataclasses import dataclass, field

from .rpc import Json, SidecarError
from .sidecar import Sidecar, log

# The longest that a hook waits for the sidecar, in seconds.
HOOK_WAIT = 1.0
# Some failures end a turn with no hook at all. One that is silent this long is taken to have failed.
LAPSE = 30 * 60.0
FIRST_DELAY_MS, LAST_DELAY_MS = 1000, 300_000


@dataclass
class Turn:
    session: str
    platform: str = ""
    leased: list[str] = field(default_factory=list)
    heard: float = field(default_factory=time.monotonic)
    ended: bool = False


def _key(ids: Json) -> str:
    # Compressing the context changes the session id in mid-turn, and leaves the task id.
    return str(ids.get("task_id") or ids.get("session_id") or "")


class Turns:
    """Its calls to the sidecar run in order on one thread, so that none can stall Hermes."""

    def __init__(self, sidecar: Sidecar) -> None:
        self._failures = 0  # in a row
        self._sidecar = sidecar
        self._lock = threading.RLock()
        self._open: dict[str, Turn] = {}
        self._calls: queue.SimpleQueue[tuple[str, Json, futures.Future[Json]] | None]
        self._calls = queue.SimpleQueue()
        self._last: futures.Future[Json] = futures.Future()
        self._last.set_result({})
        self._worker = threading.Thread(target=self._work, name="meshmail-turns", daemon=True)
        self._worker.start()

    def begin(self, ids: Json, own: bool) -> str:
        """Opens a turn, and returns the sidecar's notice of waiting mail, if it comes in time."""
        key, session = _key(ids), str(ids.get("session_id") or "")
        with self._lock:
            self._finish(lambda k, turn: k == key or turn.session == session, well=False)
            self._open[key] = Turn(session, str(ids.get("platform") or ""))
        with suppress(futures.TimeoutError):
            return str(self.tell("prompt", own=own).result(HOOK_WAIT).get("text", ""))
        return ""

    def current(self, ids: Json) -> Turn:
        with self._lock:
            return self._open.setdefault(_key(ids), Turn(str(ids.get("session_id") or "")))

    def heard(self, ids: Json) -> None:
        with self._lock:
            if turn := self._open.get(_key(ids)):
                turn.heard = time.monotonic()

    def carry(self, turn: Turn, leased: list[str]) -> None:
        with self._lock:
            if not turn.ended:
                turn.leased += leased
            elif leased:  # no model will see this result
                self._send("inbox/release", ids=leased, untried=True)

    def end(self, ids: Json, well: bool) -> None:
        self._finish(lambda key, _: key == _key(ids), well)
        self.settle()  # a one-shot Hermes exits next

    def abandon(self, platform: str) -> None:
        """Fails the turns of a platform that never reported their end."""
        self._finish(lambda _, turn: turn.platform == platform, well=False)

    def busy(self, platform: str) -> bool:
        with self._lock:
            return any(turn.platform == platform for turn in self._open.values())

    def tell(self, event: str, own: bool = False) -> futures.Future[Json]:
        return self._send("host/event", event=event, own=own)

    def settle(self) -> None:
        """Waits a moment for the calls made so far."""
        futures.wait([self._last], HOOK_WAIT)

    def close(self) -> None:
        self._calls.put(None)
        self._worker.join(5)

    def _finish(self, matches: Callable[[str, Turn], bool], well: bool) -> None:
        with self._lock:
            for key in [key for key, turn in self._open.items() if matches(key, turn)]:
                turn = self._open.pop(key)
                turn.ended = True
                if turn.leased and well:
                    self._send("inbox/ack", ids=turn.leased)
                    # An id that the sidecar did not accept must not stay leased.
                    self._send("inbox/release", ids=turn.leased)
                elif turn.leased:
                    delay = min(FIRST_DELAY_MS << min(self._failures, 16), LAST_DELAY_MS)
                    self._send("inbox/release", ids=turn.leased, delayMs=delay)
                self._failures = 0 if well else self._failures + 1
                if not self._open:  # the agent works on while any of its turns does
                    # Not "stop", which expects a host that can prolong the turn.
                    self.tell("idle" if well else "fail")

    def _send(self, method: str, **params: object) -> futures.Future[Json]:
        with self._lock:
            self._last = futures.Future()
            self._calls.put((method, params, self._last))
            return self._last

    def _work(self) -> None:
        while True:
            self._finish(lambda _, turn: time.monotonic() - turn.heard > LAPSE, well=False)
            try:
                call = self._calls.get(timeout=LAPSE / 10)
            except queue.Empty:
                continue
            if call is None:
                return
            method, params, answer = call
            try:
                answer.set_result(self._sidecar.call(method, **params))
            except (SidecarError, OSError) as error:
                log.warning("%s failed: %s", method, error)
                answer.set_result({})
