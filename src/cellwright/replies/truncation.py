"""Fitting text into a budget, always saying what was left out."""

from collections.abc import Sequence
from dataclasses import dataclass

from cellwright import limits
from cellwright.text import byte_length, count, encodable, size

NEWS_BYTES = 1500
BODY_BYTES = limits.REPLY_TEXT_BYTES - NEWS_BYTES - 500
_LEAST_END_BYTES = 40


@dataclass(frozen=True)
class Excerpt:
    """A text, or just the two ends of one that is too long to load."""

    head: str
    tail: str = ""
    unloaded_bytes: int = 0
    unloaded_lines: int = 0

    @property
    def bytes(self) -> int:
        return byte_length(self.head) + byte_length(self.tail) + self.unloaded_bytes

    def fitted(self, budget: int, how_to_read: str) -> str:
        whole = encodable(self.head + self.tail).encode()
        if self.bytes <= budget or (not self.unloaded_bytes and len(whole) < 200):
            return whole.decode()
        end = max((budget - len(how_to_read) - 60) // 2, _LEAST_END_BYTES)
        head, tail = whole[:end], whole[-end:]
        # Whole lines, unless that would throw away most of an end.
        if head.rfind(b"\n") > end // 2:
            head = head[: head.rfind(b"\n") + 1]
        if 0 <= tail.find(b"\n") < end // 2:
            tail = tail[tail.find(b"\n") + 1 :]
        lines = whole.count(b"\n") - (head + tail).count(b"\n") + self.unloaded_lines
        amount = size(self.bytes - len(head) - len(tail))
        amount = f"{count(lines, 'line')}, {amount}" if lines else amount
        first = head.decode(errors="ignore").removesuffix("\n")
        return f"{first}\n[… {amount} left out; {how_to_read}]\n{tail.decode(errors='ignore')}"


def fair_share(sizes: Sequence[int], budget: int) -> int:
    """The largest per-item cap that fits the budget. What small items leave goes to large ones."""
    for taken, wanted in enumerate(sorted(sizes)):
        share = budget // (len(sizes) - taken)
        if wanted > share:
            return share
        budget -= wanted
    return max(sizes, default=0)
