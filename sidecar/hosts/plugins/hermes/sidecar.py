"""Keeps a sidecar at hand: started at first use, under a free name, and again if it dies."""

import logging
import os
import threading
from collections.abc import Callable

from .rpc import Connection, Json, SidecarError

# The name of the plugin, its platform and its toolset. Hermes gives a platform the toolset of its name.
NAME = "meshmail"
AGENTS = ["hermes", *(f"hermes-{n}" for n in range(2, 33))]

log = logging.getLogger(NAME)


class Sidecar:
    def __init__(self, argv: list[str]) -> None:
        self.argv = argv
        self.on_wake: Callable[[Json], None] = lambda _: None
        named = os.environ.get("MESHMAIL_AGENT") or any(a.split("=")[0] == "--as" for a in argv)
        self._choices = [argv] if named else [[*argv, "--as", agent] for agent in AGENTS]
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self._subscribed: Connection | None = None
        self._closed = False

    def call(self, method: str, **params: object) -> Json:
        return self._connect().call(method, params)

    def subscribe(self) -> None:
        """Asks for wake notices. It costs nothing to repeat, unless the sidecar has died."""
        connection = self._connect()
        if connection is not self._subscribed:
            connection.call("inbox/subscribe", {})
            self._subscribed = connection

    def tools(self) -> list[Json]:
        """Lists the tools without keeping a name, which the gateway may be about to want."""
        connection = self._start()
        try:
            return list(connection.call("tools/list", {})["tools"])
        finally:
            connection.close()

    def stop(self) -> None:
        """Lets go of the name until the next call."""
        if connection := self._connection:
            connection.close()

    def close(self) -> None:
        self._closed = True
        self.stop()

    def _connect(self) -> Connection:
        with self._lock:
            if self._closed:
                raise SidecarError("the plugin is unloaded")
            if self._connection is None or self._connection.ended:
                self._connection = self._start()
            return self._connection

    def _start(self) -> Connection:
        for argv in self._choices:
            connection = Connection(argv, lambda notice: self.on_wake(notice))
            try:
                connection.call("tools/list", {})  # any answer shows that it holds the name
            except SidecarError as error:
                connection.close()
                if "is held by process" not in str(error) or argv is self._choices[-1]:
                    raise
            else:
                break
        # Peers know this name now, so a restart tries it first.
        self._choices.sort(key=lambda choice: choice is not argv)
        return connection
