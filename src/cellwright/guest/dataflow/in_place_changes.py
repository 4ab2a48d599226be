"""Finds the variables that a cell has changed without binding them.

A small value is compared. A large one is compared whole if the cell may have changed it, and what
is too large for that, or opaque, counts as changed unless every call on it is known to only read.
"""

from __future__ import annotations

from cellwright.guest.analysis.effects import Effects
from cellwright.guest.analysis.names import Names
from cellwright.guest.dataflow import kernel_state
from cellwright.guest.dataflow.data_fingerprints import whole_hash_of
from cellwright.guest.dataflow.fingerprints import Fingerprint, objects_of_all
from cellwright.guest.dataflow.function_effects import FunctionEffects
from cellwright.guest.dataflow.kernel_state import Version
from cellwright.guest.dataflow.reach import Reach


def _is_large(value: Fingerprint) -> bool:
    return value.is_mutable and not (value.is_exact or value.is_opaque or value.is_lazy)


def _is_exposed(value: Fingerprint, changed: Fingerprint) -> bool:
    return value.shares_parts_with(changed) or value.borrows_from(changed)


class InPlaceChanges:
    """`prepare` is called before the cell runs, and `find` after it."""

    def __init__(self, effects: Effects, functions: FunctionEffects, names: Names) -> None:
        self._effects, self._functions, self._names = effects, functions, names
        # Names that the cell read and changed.
        self.changed: set[str] = set()
        # Names that changed through an object shared with one in `changed`, with earlier hashes.
        self.drags: dict[str, str | None] = {}

    def prepare(self, before: dict[str, Version], reach: Reach) -> None:
        """Hashes all of each large value that the cell may change, unless it plainly does."""
        for name, version in before.items() if reach.may_edit else ():
            value = version.fingerprint
            if _is_large(value) and value.whole is None and name not in self._effects.edits:
                value.whole = whole_hash_of(kernel_state.namespace[name])

    def assumed_parts(
        self, name: str, now: Fingerprint, reads: dict[str, Version]
    ) -> frozenset[int]:
        """Adds the values that a new one may be part of, but that are too large to search."""
        sources = self._effects.with_sources({name}) if now.parts else ()
        large = [n for n in sources if n in reads and reads[n].fingerprint.is_cut_short]
        namespace = kernel_state.namespace
        parts = frozenset(id(namespace[name]) for name in large if name in namespace)
        now.parts |= parts
        return parts

    def _suspects(
        self, reads: dict[str, Version], current: dict[str, Fingerprint], reach: Reach
    ) -> set[str]:
        """Returns the names that the code's text says are changed."""
        suspects = self._effects.edits | self._functions.edits
        for name in self._effects.edits:
            sources = self._effects.with_sources({name}) - {name}
            only = reads.get(min(sources)) if len(sources) == 1 else None
            if not only or name not in current or current[name].shares_parts_with(only.fingerprint):
                suspects |= sources
        return suspects | self._names.loaded if reach.functions.edits_arguments else suspects

    def _exposed(self, reach: Reach) -> set[str]:
        """Returns the names that are given to code which is not known to only read them."""
        if reach.functions.exposes_arguments or reach.has_unknown_calls:
            return self._names.loaded
        return self._effects.with_sources(self._effects.exposed) | self._functions.exposed

    def find(
        self,
        reads: dict[str, Version],
        bound: set[str],
        current: dict[str, Fingerprint],
        reach: Reach,
        held: Fingerprint,
    ) -> None:
        """Adds what was changed to `current`. `held` has the parts that libraries have changed."""
        effects, functions = self._effects, self._functions
        suspects, exposed = self._suspects(reads, current, reach), self._exposed(reach)
        handed = effects.with_sources(effects.handed) | functions.handed
        drawn = effects.with_sources(effects.drawn) | functions.drawn
        # Each earlier fingerprint whose objects may have changed, and whether that is presumed.
        pending: list[tuple[Fingerprint, bool]] = [(held, True)] if held.parts else []

        def check(name: str, is_presumed: bool, may_be_changed: bool) -> bool:
            known = kernel_state.versions[name]
            was, now = known.fingerprint, kernel_state.fingerprint_of(name, known.assumed)
            has_changed = now.differs_from(was)
            if was.whole and not has_changed and (is_presumed or may_be_changed):
                now.whole = whole_hash_of(kernel_state.namespace[name])
                has_changed = now.whole != was.whole
            elif not now.is_exact:
                has_changed |= is_presumed
            if has_changed:
                current[name] = now
                pending.append((was, True))
            return has_changed

        for name, version in reads.items():
            was = version.fingerprint
            is_presumed = name in suspects or (_is_large(was) and name in exposed)
            if name in bound and was.is_mutable:
                # The object may be gone, so only other names for it can show a change.
                pending.append((was, is_presumed or (was.is_opaque and name in handed)))
                self.changed |= {name} & suspects if was.parts else set()
            elif name not in bound and (was.is_mutable or was.codes):
                is_presumed |= was.is_stream or (was.is_opaque and name in handed)
                is_presumed |= was.has_figure and name in drawn
                if check(name, is_presumed, reach.may_edit):
                    self.changed.add(name)
        while pending:
            # All at once, as a pass over the variables for each would take quadratic time.
            was = objects_of_all(one for one, _ in pending)
            presumed = objects_of_all(one for one, is_presumed in pending if is_presumed)
            pending.clear()
            for name, known in list(kernel_state.versions.items()):
                its = known.fingerprint
                if not its.is_mutable or name in bound or name in current:
                    continue
                if not (_is_exposed(its, was) or was.borrows_from(its)):
                    continue
                if check(name, _is_exposed(its, presumed), reach.may_edit):
                    if name in reads:
                        self.changed.add(name)
                    else:
                        self.drags[name] = known.hash
