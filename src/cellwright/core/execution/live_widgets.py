"""The widgets of a workspace's kernel, and their views among the stored outputs."""

import asyncio
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from cellwright.core.documents.stored_notebook import StoredNotebook
from cellwright.core.jobs.output_recorder import Recorder
from cellwright.core.journal import Journal
from cellwright.notebook.outputs import Output
from cellwright.notebook.widgets.comms import DISPLAY_PREFIX, WidgetComms
from cellwright.notebook.widgets.models import mapping_in, root_of
from cellwright.notebook.widgets.still_view import as_text, still_view
from cellwright.redaction import Redactor
from cellwright.runtimes.api.kernel import Message
from cellwright.runtimes.kernel.client import GuestFailed, KernelClient, KernelDied

_UPDATE_DELAY_SECONDS = 0.2
_QUOTED_CHARACTERS = 1500
_MOST_QUOTED = 3


async def tell_of_captures(comms: WidgetComms, client: KernelClient) -> None:
    """Call it before code runs, which may read an Output widget's outputs or append to them."""
    for model_id, outputs in comms.take_unsent().items():
        with suppress(KernelDied, GuestFailed):
            await client.load("kernel.widget_state")
            await client.ask("kernel.widget_state", "set_outputs", json.dumps({model_id: outputs}))


class LiveWidgets:
    """Stands between the kernel's messages and the recorders, and stores views that change."""

    def __init__(self, journal: Journal, notebook: StoredNotebook, redactor: Redactor) -> None:
        self._journal, self._redactor = journal, redactor
        self.outputs = journal.store.outputs
        # It adds no output, and only updates those of others.
        self._updater = Recorder(journal, notebook, "", in_notebook=False)
        self._timer: asyncio.TimerHandle | None = None
        # Those that may not have stored a view yet, which an update would then miss.
        self._showing: set[Recorder] = set()
        # The latest execution, the Output widgets that took its output, and the views that it made.
        self._current: Recorder | None = None
        self._takers: dict[str, None] = {}
        self._own_views: set[str] = set()
        self.comms = WidgetComms(redactor)
        self._is_used_by_person = False

    def forget(self) -> None:
        """The kernel has ended. Its views stay as they last were."""
        self.flush()
        self.comms = WidgetComms(self._redactor)

    async def recall(self, client: KernelClient) -> None:
        """Takes up the widgets of a kernel that an earlier daemon started."""
        stored = self._journal.store.outputs.with_display_ids(self._journal.id, DISPLAY_PREFIX)
        for display_id, output in stored:
            self.comms.follow_view(display_id, output)
        with suppress(GuestFailed):
            await client.load("kernel.widget_state")
            await client.ask("kernel.widget_state", "send_all")

    def receive(self, message: Message) -> None:
        self.comms.receive(message)
        self._flush_soon()

    def begin(self, recorder: Recorder) -> Callable[[str, Output], None]:
        """Returns what takes that execution's messages, once they are redacted."""
        self.flush()
        self._current, self._takers, self._own_views = recorder, {}, set()

        def apply(message_type: str, content: Output) -> None:
            if taker := self.comms.capture(recorder.key, message_type, content):
                if recorder is self._current:
                    self._takers[taker] = None
                self._flush_soon()
                return
            content = self.comms.displayed(message_type, content)
            if root_of(content):
                self._showing.add(recorder)
                self._own_views.add(str(mapping_in(content, "transient").get("display_id")))
            recorder.apply(message_type, content)
            if root_of(content):
                recorder.note_progress(content)

        return apply

    @contextmanager
    def used_by_person(self) -> Iterator[None]:
        """Views that change meanwhile also keep what they were, which a clean run has to match."""
        self.flush()
        self._is_used_by_person = True
        try:
            yield
        finally:
            self._is_used_by_person = False

    def _flush_soon(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_UPDATE_DELAY_SECONDS, self.flush)

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        while self._showing:
            self._showing.pop().flush()
        for display_id, shown in self.comms.take_updates(self._is_used_by_person).items():
            self._updater.reducer.update_display(display_id, shown)
            if self._current:
                self._current.note_progress(shown)
        self._updater.flush()

    def captured_elsewhere(self) -> str:
        """Quotes the Output widgets that took the latest execution's output, and are not in it."""
        said = []
        for model_id in self._takers:
            if self.comms.displays_of(model_id).isdisjoint(self._own_views):
                text = as_text(still_view(self.comms.view_of(model_id)))
                cut = "…" if len(text) > _QUOTED_CHARACTERS else ""
                if text and model_id in self.comms.models:
                    said.append(f"An Output widget now holds:\n{cut}{text[-_QUOTED_CHARACTERS:]}")
        return "\n".join(said[-_MOST_QUOTED:])
