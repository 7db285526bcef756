"""The gateway's platform: one conversation, which mail wakes."""

import asyncio
import uuid
from typing import Any

from gateway.config import Platform
from gateway.platforms.base import BasePlatformAdapter, MessageEvent, SendResult

from .rpc import PATIENCE, SidecarError
from .sidecar import NAME, Sidecar, log
from .turns import Turns
from .waking import Waker

CHAT = "inbox"


class Adapter(BasePlatformAdapter):
    def __init__(self, config: Any, sidecar: Sidecar, turns: Turns, waker: Waker) -> None:
        super().__init__(config, Platform(NAME))
        self._mesh_sidecar, self._mesh_turns, self._mesh_waker = sidecar, turns, waker

    async def connect(self, **_: Any) -> bool:
        try:
            await asyncio.to_thread(self._mesh_sidecar.subscribe)
        except SidecarError as error:
            log.error("cannot start the sidecar: %s", error)
            return False
        loop = asyncio.get_running_loop()
        self._mark_connected()
        self._mesh_turns.tell("start")
        self._mesh_waker.attach(
            NAME,
            lambda text: asyncio.run_coroutine_threadsafe(self._prompt(text), loop).result(PATIENCE),
        )
        return True

    async def disconnect(self) -> None:
        self._mesh_waker.detach()
        await asyncio.to_thread(self._mesh_turns.settle)
        await asyncio.to_thread(self._mesh_sidecar.stop)
        self._mark_disconnected()

    async def send(self, chat_id: str, content: str, *_: Any, **__: Any) -> SendResult:
        """Drops the text. If it were mailed, two such agents would answer each other for ever."""
        return SendResult(success=True)

    async def get_chat_info(self, chat_id: str) -> dict[str, Any]:
        return {"name": NAME, "type": "dm"}

    async def on_processing_complete(self, event: MessageEvent, outcome: Any) -> None:
        """The outcome can be success for a failed turn, so it confirms nothing."""
        self._mesh_turns.abandon(NAME)
        self._mesh_waker.taken()

    async def _prompt(self, text: str) -> None:
        source = self.build_source(
            chat_id=CHAT, chat_name=NAME, chat_type="dm", user_id=NAME, user_name=NAME
        )
        # The notice is the sidecar's own, so there is no sender for the gateway to pair with.
        event = MessageEvent(text=text, source=source, message_id=uuid.uuid4().hex, internal=True)
        await self.handle_message(event)
