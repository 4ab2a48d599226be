"""A value's fingerprint: a hash of its content, and the parts that it may share with others."""

from __future__ import annotations

import types
from collections import defaultdict
from collections.abc import Iterable, Sequence


class Fingerprint:
    """What is known of one value's content and identity."""

    def __init__(self) -> None:
        self.hash = ""
        # Counters of changes, which mean something only in this process.
        self.counters: list[int] = []
        # The ids of the mutable objects within the value.
        self.parts: set[int] = set()
        # The same for classes, and for memory that pandas would copy before writing to it.
        self.borrowed: set[int] = set()
        # The code objects of the notebook's own functions within the value.
        self.codes: set[types.CodeType] = set()
        self.libraries: set[str] = set()
        # The names of the library functions and the module's classes within the value.
        self.members: set[str] = set()
        # Some of its strings, which a library may take for code.
        self.texts: set[str] = set()
        # For a large value, the hash of all of it: None until needed, and empty if too large.
        self.whole: str | None = None
        # Why a lazy value, such as a query, may give another result at each use.
        self.varies_by: str | None = None
        self.is_sampled = False
        # Some of the value's mutable parts were not reached.
        self.is_cut_short = False
        # The value has state that cannot be read.
        self.is_opaque = False
        # That state changes with any use, as a generator's or an open file's does.
        self.is_stream = False
        self.has_library_objects = False
        self.has_figure = False
        # It holds a plan or an expression, which cannot be read, and does not change.
        self.is_lazy = False

    @property
    def is_exact(self) -> bool:
        return not (self.is_sampled or self.is_cut_short or self.is_opaque)

    @property
    def is_mutable(self) -> bool:
        return bool(self.parts or self.borrowed)

    def shares_parts_with(self, other: Fingerprint) -> bool:
        return not self.parts.isdisjoint(other.parts)

    def borrows_from(self, other: Fingerprint) -> bool:
        return not self.borrowed.isdisjoint(other.parts)

    def differs_from(self, other: Fingerprint) -> bool:
        return (self.hash, self.counters, self.parts) != (other.hash, other.counters, other.parts)


def objects_of_all(values: Iterable[Fingerprint]) -> Fingerprint:
    """A fingerprint that shares and borrows whatever any of these does."""
    merged = Fingerprint()
    for value in values:
        merged.parts |= value.parts
        merged.borrowed |= value.borrowed
    return merged


class Neighbours:
    """Finds the named values that have an object in common, without comparing every pair."""

    def __init__(self, values: Sequence[tuple[str, Fingerprint]]) -> None:
        self._values = values
        owned: set[int] = set()
        self._common: set[int] = set()
        for _, value in values:
            self._common |= owned & value.parts
            owned |= value.parts
        for _, value in values:
            self._common |= owned & value.borrowed
        self._owners: dict[int, list[int]] = defaultdict(list)
        self._borrowers: dict[int, list[int]] = defaultdict(list)
        for number, (_, value) in enumerate(values if self._common else ()):
            for address in value.parts & self._common:
                self._owners[address].append(number)
            for address in value.borrowed & self._common:
                self._borrowers[address].append(number)

    def of(self, value: Fingerprint) -> list[tuple[str, Fingerprint]]:
        """The others that share parts with one of the values, borrow from it or lend to it."""
        numbers: set[int] = set()
        for address in value.parts & self._common:
            numbers.update(self._owners[address], self._borrowers[address])
        for address in value.borrowed & self._common:
            numbers.update(self._owners[address])
        return [self._values[n] for n in numbers if self._values[n][1] is not value]
