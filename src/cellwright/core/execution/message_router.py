"""Routes a kernel's messages to the executions that caused them."""

from cellwright.core.execution.live_widgets import LiveWidgets
from cellwright.core.execution.stdin import StdinRouter
from cellwright.core.jobs.output_recorder import Recorder
from cellwright.notebook.outputs import PREPARED_KEY, display_output
from cellwright.notebook.widgets.comms import COMM_TYPES, switches_capture
from cellwright.notebook.widgets.models import root_of
from cellwright.redaction import OutputRedactor, Redactor
from cellwright.runtimes.api.kernel import Message

# A thread can go on printing for a cell that has ended.
_REMEMBERED_EXECUTIONS = 32
_DISPLAYS = ("display_data", "execute_result", "update_display_data")


class MessageRouter:
    """Redacts each message, and hands it to its execution's recorder, the widgets or stdin."""

    def __init__(self, stdin: StdinRouter, redactor: Redactor, widgets: LiveWidgets) -> None:
        self._outputs = widgets.outputs
        self.widgets = widgets
        self._stdin = stdin
        self._redactor = redactor
        self._followed: dict[str, tuple[Recorder, OutputRedactor]] = {}

    def follow(self, key: str, recorder: Recorder) -> None:
        self._followed[key] = recorder, OutputRedactor(self._redactor, self.widgets.begin(recorder))
        if len(self._followed) > _REMEMBERED_EXECUTIONS:
            self._followed.pop(next(iter(self._followed)))[1].finish()

    def finish(self, key: str) -> None:
        """Passes on the text that was held back, as no more of a secret is to come."""
        if key in self._followed:
            self._followed[key][1].finish()

    def flush(self) -> None:
        for recorder, _ in self._followed.values():
            recorder.flush()
        self.widgets.flush()

    def prepare(self, message: Message) -> None:
        """Redacts and encodes a large display, in a worker thread."""
        if (message_type := message["msg_type"]) not in _DISPLAYS:
            return
        content = message["content"] = self._redactor.redact_output(message["content"])
        message["redacted_by"] = self._redactor
        # A widget's view gains its models later.
        if message_type != "update_display_data" and not root_of(content):
            content[PREPARED_KEY] = self._outputs.prepare(display_output(message_type, content))

    def receive(self, message: Message) -> None:
        if "consent" in message:
            self._stdin.await_consent(message["consent"])
            return
        key, message_type = message["parent_header"].get("msg_id"), message["msg_type"]
        if message_type == "input_request":
            self.finish(key)
            self._stdin.begin(key, self._redactor.redact(message["content"]))
        elif message_type in COMM_TYPES:
            if switches_capture(message["content"]):
                self.finish(key)
            self.widgets.receive(message)
        elif message_type != "execute_input" and key in self._followed:
            is_redacted = message.get("redacted_by") is self._redactor
            self._followed[key][1].apply(message_type, message["content"], is_redacted)
