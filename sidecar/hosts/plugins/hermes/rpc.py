"""One sidecar process, and JSON-RPC with it."""

import itertools
import json
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from typing import Any

Json = dict[str, Any]

# Longer than a tool's longest wait, which is 55 seconds.
PATIENCE = 75.0


class SidecarError(Exception):
    """The sidecar refused a call, gave no answer, or is gone."""


class Connection:
    """Safe for any thread. on_wake runs on the reading thread, so it must make no call."""

    def __init__(self, argv: list[str], on_wake: Callable[[Json], None]) -> None:
        self.ended = False
        self._on_wake = on_wake
        self._ids = itertools.count(1)
        self._calls: dict[int, futures.Future[Json]] = {}
        self._lock, self._writing = threading.Lock(), threading.Lock()
        self._last_words = "the sidecar has stopped"
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 - the reading thread closes it
        # The sidecar ends with this socket, so it cannot outlive Hermes.
        self._socket, theirs = socket.socketpair()
        with theirs:
            try:
                # In a process group of its own, a Ctrl-C meant for one turn does not reach it.
                self._process = subprocess.Popen(
                    [*argv, "--stdio"],
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=self._stderr,
                    start_new_session=True,
                )
            except OSError as error:
                self._socket.close()
                self._stderr.close()
                raise SidecarError(f"{error}; run `meshmail connect hermes` again") from error
        self._reader = threading.Thread(target=self._read, name="meshmail-rpc", daemon=True)
        self._reader.start()

    def call(self, method: str, params: Json) -> Json:
        answer: futures.Future[Json] = futures.Future()
        with self._lock:
            if self.ended:
                raise SidecarError(self._last_words)
            number = next(self._ids)
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            try:
                # A line that is not JSON in UTF-8 is refused without an id, which no call could await.
                line = json.dumps(request, ensure_ascii=False, allow_nan=False).encode() + b"\n"
            except (TypeError, ValueError) as error:
                raise SidecarError(f"the arguments are not valid JSON: {error}") from error
            self._calls[number] = answer
        with self._writing, suppress(OSError):  # the reading thread reports why it is gone
            self._socket.sendall(line)
        try:
            return answer.result(PATIENCE)
        except futures.TimeoutError:
            self.close()  # a late answer could lease mail that no turn knows of
            raise SidecarError("the sidecar gave no answer") from None

    def close(self) -> None:
        """Ends the sidecar, which answers what was sent and releases its leases."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        self._reader.join(5)
        self._process.kill()

    def _read(self) -> None:
        with suppress(OSError, ValueError), self._socket, self._socket.makefile("rb") as lines:
            for line in lines:
                self._receive(json.loads(line))
        self._process.wait()  # only now is its name free
        with self._stderr:
            self._stderr.seek(0)
            said = self._stderr.read()[-1000:].decode(errors="replace").strip()
        with self._lock:
            self.ended, self._last_words = True, said or self._last_words
            for answer in self._calls.values():
                answer.set_exception(SidecarError(self._last_words))
            self._calls.clear()

    def _receive(self, message: Json) -> None:
        if message.get("method") == "inbox/wake":
            self._on_wake(message["params"])
            return
        with self._lock:
            answer = self._calls.pop(message.get("id", 0), None)
        if answer and "error" in message:
            answer.set_exception(SidecarError(message["error"]["message"]))
        elif answer:
            answer.set_result(message["result"])
