"""Sorts a kernel's messages to the executions that caused them."""

import json
from collections.abc import Callable
from typing import Any

from cellwright.core.jobs.output_recorder import Recorder
from cellwright.runtimes.api.kernel import Message
from cellwright.text import encodable

# A thread can go on printing for a cell that has ended.
_REMEMBERED_EXECUTIONS = 32
# Hiding a shorter one would mangle ordinary output, and so give it away.
_SHORTEST_HIDDEN_PASSWORD = 4


class MessageRouter:
    def __init__(
        self, on_prompt: Callable[[str, Message], None], on_consent: Callable[[str | None], None]
    ) -> None:
        self._on_consent = on_consent
        self._on_prompt = on_prompt
        self._recorders: dict[str, Recorder] = {}
        self._passwords: set[str] = set()

    def follow(self, key: str, recorder: Recorder) -> None:
        self._recorders[key] = recorder
        if len(self._recorders) > _REMEMBERED_EXECUTIONS:
            del self._recorders[next(iter(self._recorders))]

    def flush(self) -> None:
        for recorder in self._recorders.values():
            recorder.flush()

    @property
    def hidden(self) -> frozenset[str]:
        return frozenset(self._passwords)

    def hide(self, password: str) -> None:
        if len(password) >= _SHORTEST_HIDDEN_PASSWORD:
            self._passwords |= {password, repr(password)[1:-1], json.dumps(password)[1:-1]}

    def receive(self, message: Message) -> None:
        if "consent" in message:
            self._on_consent(message["consent"])
            return
        key, message_type = message["parent_header"].get("msg_id"), message["msg_type"]
        if message_type == "input_request":
            self._on_prompt(key, self.cleaned(message["content"]))
        elif message_type != "execute_input" and (recorder := self._recorders.get(key)):
            recorder.apply(message_type, self.cleaned(message["content"]))

    def cleaned(self, value: Any) -> Any:
        """Fit to be stored: encodable, and without any password that was typed in."""
        if isinstance(value, str):
            for password in self._passwords:
                value = value.replace(password, "[password]")
            return encodable(value)
        if isinstance(value, dict):
            return {
                key: item if key in ("image/png", "image/jpeg") else self.cleaned(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.cleaned(item) for item in value]
        return value
