"""Turns a kernel's messages into notebook outputs, by nbclient's rules and Colab's tags.

The reducer holds only what has not been taken for the store yet, plus the open end of each
stream, so its memory does not grow with the output.
"""

import json
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from cellwright import limits, text
from cellwright.notebook.terminal import append_to_screen

Output = dict[str, Any]

# The guest's description of a value, in an output's metadata. It is not written to the file.
SUMMARY_KEY = "cellwright"
PREPARED_KEY = "prepared"
CHUNK_CHARACTERS = 64_000
_TAIL_BYTES = 2 * limits.MB
_TAIL_OUTPUTS = 100
# What an output costs beyond its content, so that a flood of empty ones meets the limit too.
_OVERHEAD_BYTES = 200


class PreparedOutput(dict[str, Any]):
    """A large output, for which a thread has done the slow work of keeping it."""

    def __init__(self, output: Output, encoded: Any) -> None:
        super().__init__(output)
        self.weight = _weight(output)
        # What the store is to write.
        self.encoded = encoded


def display_output(message_type: str, content: dict[str, Any]) -> Output:
    """The output in a message that displays a value. A thread may have put it there already."""
    if isinstance(prepared := content.get(PREPARED_KEY), PreparedOutput):
        return prepared
    output: Output = {"output_type": message_type}
    output |= {key: dict(content.get(key) or {}) for key in ("data", "metadata")}
    for mime, value in output["data"].items():
        # The format allows structured values under JSON types only.
        if not isinstance(value, str) and not mime.endswith("json"):
            is_lines = isinstance(value, list) and all(isinstance(v, str) for v in value)
            output["data"][mime] = "".join(value) if is_lines else json.dumps(value)
    if message_type == "execute_result":
        output["execution_count"] = content.get("execution_count")
    return output


def stream(name: str, content: str) -> Output:
    return {"output_type": "stream", "name": name, "text": content}


def joined(outputs: Iterable[Output]) -> Iterator[Output]:
    """Join neighbouring chunks of one stream."""
    for name, group in groupby(outputs, key=stream_name):
        if name is None:
            yield from group
        else:
            yield stream(name, "".join(chunk["text"] for chunk in group))


def chunked(outputs: Iterable[Output]) -> Iterator[Output]:
    """Split long stream text, so that part of it can be read without the rest."""
    for output in outputs:
        if name := stream_name(output):
            for start in range(0, len(output["text"]) or 1, CHUNK_CHARACTERS):
                yield stream(name, output["text"][start : start + CHUNK_CHARACTERS])
        else:
            yield output


def stream_name(output: Output) -> str | None:
    """The stream of an output that is nothing more than a piece of stream text."""
    is_plain = output.keys() == {"output_type", "name", "text"} and isinstance(output["text"], str)
    if is_plain and output["output_type"] == "stream" and output["name"] in ("stdout", "stderr"):
        return str(output["name"])
    return None


@dataclass
class OutputChanges:
    """What to do to the stored outputs, in the order of these fields."""

    cleared: bool = False
    dropped: set[int] = field(default_factory=set)
    written: dict[int, Output] = field(default_factory=dict)
    display_ids: dict[int, str] = field(default_factory=dict)
    # An empty one removes the outputs that have that display id.
    display_updates: dict[str, Output] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.cleared or self.dropped or self.written or self.display_updates)


class OutputReducer:
    """Applies one execution's messages. Past the limit it keeps the start and the end."""

    def __init__(
        self, next_index: int = 0, limit: int = limits.RUN_OUTPUT_BYTES, keeper: str = ""
    ) -> None:
        # What is left of a run's limit may be less than the whole.
        whole = limit if keeper else limits.RUN_OUTPUT_BYTES
        self._rule = f"{keeper or 'a run'} keeps {text.size(whole)} at most"
        self._changes = OutputChanges()
        self._next_index = next_index
        self._head_limit = limit - _TAIL_BYTES
        # Colab's tags on new output, and those of the clearings that wait for the next output.
        self._tags: frozenset[str] = frozenset()
        self._due_clearings: set[frozenset[str]] = set()
        self.untaken_bytes = 0
        self._start_afresh()

    def _start_afresh(self) -> None:
        # By index: the tags and the weight of each output that has any.
        self._tagged: dict[int, tuple[frozenset[str], int]] = {}
        self._open: dict[str, tuple[int, str]] = {}
        self.kept_bytes = 0
        self._cut_index: int | None = None
        self._cut_bytes = 0
        self._tail: deque[list[int]] = deque()
        self._tail_bytes = 0

    @property
    def last_line(self) -> str:
        newest = max(self._open.values(), default=(0, ""))[1]
        return newest[-1000:].rstrip().rpartition("\n")[2]

    @property
    def is_cut(self) -> bool:
        return self._cut_index is not None

    def take(self) -> OutputChanges:
        changes, self._changes = self._changes, OutputChanges()
        self.untaken_bytes = 0
        return changes

    def apply(self, message_type: str, content: dict[str, Any]) -> None:
        if message_type == "clear_output":
            tags = _tags_in(content, "output_tags")
            if content.get("wait"):
                self._due_clearings.add(tags)
            else:
                self._clear(tags)
        elif message_type == "stream":
            self._clear_if_due()
            name = "stderr" if content.get("name") == "stderr" else "stdout"
            whole = str(content.get("text", ""))
            for start in range(0, len(whole), CHUNK_CHARACTERS):
                self._write(name, whole[start : start + CHUNK_CHARACTERS])
        elif message_type == "error":
            self._clear_if_due()
            self._add(
                {
                    "output_type": "error",
                    "ename": str(content.get("ename", "")),
                    "evalue": str(content.get("evalue", "")),
                    "traceback": [str(line) for line in content.get("traceback") or ()],
                }
            )
        elif message_type in ("display_data", "execute_result", "update_display_data"):
            self._display(message_type, content)

    def _display(self, message_type: str, content: dict[str, Any]) -> None:
        output = display_output(message_type, content)
        shown = {key: output[key] for key in ("data", "metadata")}
        if isinstance(area := shown["metadata"].get("outputarea"), dict) and area.get("nodisplay"):
            self._tags = (self._tags | _tags_in(area, "add_tags")) - _tags_in(area, "remove_tags")
            # Text with other tags goes into another output.
            self._open = {}
            return
        display_id = (content.get("transient") or {}).get("display_id")
        if display_id:
            self.update_display(str(display_id), shown)
        if message_type == "update_display_data":
            return
        self._clear_if_due()
        index = self._add(output)
        if display_id:
            self._changes.display_ids[index] = str(display_id)

    def update_display(self, display_id: str, shown: Output) -> None:
        self._changes.display_updates[display_id] = shown

    def _write(self, name: str, new: str) -> None:
        index, screen = self._open.get(name, (None, ""))
        if index is not None and index == self._next_index - 1:
            if len(screen) < CHUNK_CHARACTERS:
                self._rewrite(name, index, screen, append_to_screen(screen, new))
                return
            if 0 < len(screen.rpartition("\n")[2]) < CHUNK_CHARACTERS:
                # A full chunk still gets the rest of its last line. Or what a carriage return
                # erases would depend on how the text was divided into messages.
                line, newline, new = new.partition("\n")
                self._rewrite(name, index, screen, append_to_screen(screen, line + newline))
                if not new:
                    return
                screen = ""
        finished, newline, unfinished = screen.rpartition("\n")
        redraws = new.startswith(("\r", "\b")) or unfinished.endswith("\r")
        if index is not None and unfinished and redraws and len(unfinished) < CHUNK_CHARACTERS:
            # A progress bar with other output after it moves down, instead of leaving a copy.
            self._rewrite(name, index, screen, finished + newline)
        else:
            unfinished = ""
        screen = append_to_screen(unfinished, new)
        self._open[name] = (self._add(stream(name, screen)), screen)

    def _rewrite(self, name: str, index: int, old: str, new: str) -> None:
        self._open[name] = (index, new)
        if new:
            self._changes.dropped.discard(index)
            self._changes.written[index] = stream(name, new)
        else:
            self._drop(index)
        self._grow(index, text.byte_length(new) - text.byte_length(old))

    def _add(self, output: Output) -> int:
        weight = _weight(output) + _OVERHEAD_BYTES
        if self._cut_index is None and self.kept_bytes + weight > self._head_limit:
            self._cut_index = self._next_index
            self._next_index += 1
        index = self._next_index
        self._next_index += 1
        self._changes.written[index] = output
        if self._tags:
            self._tagged[index] = self._tags, 0
        if self._cut_index is not None:
            self._tail.append([index, 0])
        self._grow(index, weight)
        return index

    def _grow(self, index: int, weight: int) -> None:
        self.untaken_bytes += max(weight, 0)
        if tagged := self._tagged.get(index):
            self._tagged[index] = tagged[0], tagged[1] + weight
        if self._cut_index is None or index < self._cut_index:
            self.kept_bytes += weight
            return
        if self._tail[-1][0] == index:
            self._tail[-1][1] += weight
            self._tail_bytes += weight
        while len(self._tail) > 1 and (
            self._tail_bytes > _TAIL_BYTES or len(self._tail) > _TAIL_OUTPUTS
        ):
            oldest, oldest_weight = self._tail.popleft()
            self._tail_bytes -= oldest_weight
            self._cut_bytes += oldest_weight
            if oldest in self._changes.written:
                self.untaken_bytes -= oldest_weight
            self._forget(oldest)
            self._changes.written[self._cut_index] = stream(
                "stderr",
                f"\n[{text.size(self._cut_bytes)} of output were not kept here: {self._rule}]\n",
            )

    def _drop(self, index: int) -> None:
        self._changes.written.pop(index, None)
        self._changes.display_ids.pop(index, None)
        self._changes.dropped.add(index)

    def _forget(self, index: int) -> None:
        self._drop(index)
        self._tagged.pop(index, None)
        self._open = {name: end for name, end in self._open.items() if end[0] != index}

    def _clear_if_due(self) -> None:
        while self._due_clearings:
            self._clear(self._due_clearings.pop())

    def _clear(self, tags: frozenset[str]) -> None:
        """Clears the outputs that have all of these tags. With none, that is every output."""
        if tags:
            for index, (its_tags, weight) in list(self._tagged.items()):
                if tags <= its_tags:
                    if self._cut_index is None or index < self._cut_index:
                        self.kept_bytes -= weight
                    self._forget(index)
            return
        self._changes = OutputChanges(cleared=True, display_updates=self._changes.display_updates)
        self._due_clearings.clear()
        self.untaken_bytes = 0
        self._start_afresh()


def _tags_in(fields: dict[str, Any], key: str) -> frozenset[str]:
    tags = fields.get(key)
    return frozenset(map(str, tags)) if isinstance(tags, list) else frozenset()


def _weight(value: object) -> int:
    if isinstance(value, str):
        return text.byte_length(value)
    if isinstance(value, PreparedOutput):
        return value.weight
    if isinstance(value, dict):
        return sum(map(_weight, value.values()))
    if isinstance(value, list):
        return sum(map(_weight, value))
    return 8
