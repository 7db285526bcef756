import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gateway.config import Platform


@dataclass
class MessageEvent:
    text: str
    source: Any = None
    message_id: str | None = None
    internal: bool = False


@dataclass
class SendResult:
    success: bool


class BasePlatformAdapter(ABC):
    run_turn: Callable[[str, str], str]

    def __init__(self, config: Any, platform: Platform) -> None:
        self.platform = platform
        self._tasks: set[asyncio.Task[None]] = set()

    @abstractmethod
    async def connect(self, *, is_reconnect: bool = False) -> bool: ...

    @abstractmethod
    async def disconnect(self) -> None: ...

    @abstractmethod
    async def send(self, chat_id: str, content: str) -> SendResult: ...

    @abstractmethod
    async def get_chat_info(self, chat_id: str) -> dict[str, Any]: ...

    async def on_processing_complete(self, event: MessageEvent, outcome: Any) -> None:
        return

    def build_source(self, chat_id: str, **rest: str) -> dict[str, str]:
        return {"chat_id": chat_id, **rest}

    async def handle_message(self, event: MessageEvent) -> None:
        """Only queues, as in Hermes."""
        assert event.internal, "the gateway would ask this sender to pair"
        assert not event.text.lstrip().startswith("/"), "the gateway would run this as a command"
        self._tasks.add(asyncio.create_task(self._process(event)))

    async def _process(self, event: MessageEvent) -> None:
        answer = await asyncio.to_thread(self.run_turn, self.platform.value, event.text)
        await self.send(chat_id=event.source["chat_id"], content=answer)
        await self.on_processing_complete(event, "success")  # however the turn went

    def _mark_connected(self) -> None:
        return

    def _mark_disconnected(self) -> None:
        return
