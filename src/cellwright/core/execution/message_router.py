"""Routes a kernel's messages to the executions that caused them."""

from cellwright.core.execution.stdin import StdinRouter
from cellwright.core.jobs.output_recorder import Recorder
from cellwright.redaction import Redactor
from cellwright.runtimes.api.kernel import Message

# A thread can go on printing for a cell that has ended.
_REMEMBERED_EXECUTIONS = 32


class MessageRouter:
    """Redacts each message, and hands it to its execution's recorder or to the stdin router."""

    def __init__(self, stdin: StdinRouter, redactor: Redactor) -> None:
        self._stdin = stdin
        self._redact = redactor.redact
        self._recorders: dict[str, Recorder] = {}

    def follow(self, key: str, recorder: Recorder) -> None:
        self._recorders[key] = recorder
        if len(self._recorders) > _REMEMBERED_EXECUTIONS:
            del self._recorders[next(iter(self._recorders))]

    def flush(self) -> None:
        for recorder in self._recorders.values():
            recorder.flush()

    def receive(self, message: Message) -> None:
        if "consent" in message:
            self._stdin.await_consent(message["consent"])
            return
        key, message_type = message["parent_header"].get("msg_id"), message["msg_type"]
        if message_type == "input_request":
            self._stdin.begin(key, self._redact(message["content"]))
        elif message_type != "execute_input" and (recorder := self._recorders.get(key)):
            recorder.apply(message_type, self._redact(message["content"]))
