"""Streams a running cell's output, of which a tab gives only ever fuller copies."""

from collections.abc import Callable, Sequence

from cellwright.notebook.outputs import Output, joined, stream_name


class OutputDelta:
    """Compares each copy of a cell's outputs with the last, and emits what is new."""

    def __init__(self, emit: Callable[[Output], None]) -> None:
        self._emit = emit
        self._emitted: list[Output] = []

    def update(self, outputs: Sequence[Output]) -> None:
        """Emits what is new. An `output_type` may also be that of any message about output."""
        whole = list(joined(outputs))
        rest = self._new_part(whole)
        for output in [{"output_type": "clear_output"}, *whole] if rest is None else rest:
            self._emit(output)
        self._emitted = whole

    def _new_part(self, whole: list[Output]) -> list[Output] | None:
        if not self._emitted:
            return whole
        *earlier, last = self._emitted
        if len(whole) <= len(earlier) or not all(map(_are_alike, earlier, whole)):
            return None
        now, *rest = whole[len(earlier) :]
        if _are_alike(last, now):
            return rest
        if not stream_name(last) or stream_name(last) != stream_name(now):
            return None
        before, text = last["text"], now["text"]
        if text.startswith(before):
            return [{**now, "text": text[len(before) :]}, *rest]
        # A progress bar has written over its line.
        line_start = before.rfind("\n") + 1
        if not text.startswith(before[:line_start]):
            return None
        return [{**now, "text": "\r" + text[line_start:]}, *rest]


def _are_alike(one: Output, other: Output) -> bool:
    """Whether two outputs are the same. Only the kernel's copy is sure to have id and metadata."""
    is_plain = not (other.get("transient") or other.get("metadata", {}) != one.get("metadata", {}))
    keys = ("output_type", "name", "text", "data", "traceback")
    return is_plain and all(one.get(key) == other.get(key) for key in keys)
