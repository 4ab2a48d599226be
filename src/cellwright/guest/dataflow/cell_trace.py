"""Works out a cell's trace: its reads and writes, from its text and the state around its run."""

from __future__ import annotations

import ast
import sys
import threading
import time
from typing import Any

from cellwright.guest.analysis import effects, magics, names, repeatability
from cellwright.guest.constants import HISTORY, WORKING_FOLDER
from cellwright.guest.dataflow import function_effects, kernel_state, packages, user_modules
from cellwright.guest.dataflow.clock_and_entropy import ClockAndEntropy
from cellwright.guest.dataflow.data_fingerprints import whole_hash_of
from cellwright.guest.dataflow.file_access import FileAccess
from cellwright.guest.dataflow.file_hashes import hash_of, path_of
from cellwright.guest.dataflow.fingerprints import Fingerprint, Neighbours
from cellwright.guest.dataflow.generator_use import GeneratorUse
from cellwright.guest.dataflow.in_place_changes import InPlaceChanges
from cellwright.guest.dataflow.kernel_state import ABSENT, IPYTHON_NAMES, Version
from cellwright.guest.dataflow.libraries import import_hook, unseen_changes
from cellwright.guest.dataflow.libraries.library_use import LibraryUse
from cellwright.guest.dataflow.reach import Reach
from cellwright.guest.dataflow.secret_reads import SecretReads
from cellwright.guest.resources import has_history, hash_of_history
from cellwright.guest.sources import connections

_QUICK_SECONDS = 0.02
# The order of their results' rows may differ from run to run.
_UNORDERED = frozenset(("duckdb", "polars", "pyarrow"))
# The kernel's executions so far.
executions: list[str] = []


class CellTracer:
    """Traces one execution: `begin` before it, then `stop`, `conclude` and `trace`."""

    def __init__(
        self, run: str, options: dict[str, Any], source: str, body: list[ast.stmt]
    ) -> None:
        self.run, self.by, self.body, self._source = run, options["by"], body, source
        self._has_trace = options["has_trace"]
        self._reached: set[Any] = set()
        self.names = names.Names(body, self._globals_behind)
        self.effects = effects.Effects(body)
        own = (d for name in self.names.loaded for d in self.names.definitions.get(name, ()))
        self._functions = function_effects.FunctionEffects(
            [function_effects.of_codes(self._reached), *map(function_effects.of_definition, own)]
        )
        self._reads_history = has_history(self.names.reads)
        self.sees_all = effects.looks_names_up(self.effects.calls) or self._reads_history
        self.sees_all |= "globals()" in self._functions.usage.calls
        self.sees_all |= len(source) > magics.MOST_CHARACTERS
        self.files = FileAccess(options.get("guard"))
        self.reads: dict[str, Version] = {}
        self.writes: dict[str, Version] = {}
        self._clock, self._secrets = ClockAndEntropy(), SecretReads()
        self._optional: dict[str, str] = {}
        self._origins: dict[bool, str] = {}
        self.seconds = 0.0

    def _globals_behind(self, name: str) -> names.Globals:
        if not (codes := kernel_state.variable(name).fingerprint.codes):
            return set(), set()
        self._reached |= codes
        called = function_effects.of_codes(codes)
        return called.loads, called.stores

    def begin(self) -> None:
        self._written_files = kernel_state.written_files()
        self._began_in = kernel_state.notice_working_folder()
        namespace, found = kernel_state.namespace, self.names
        if self.sees_all:
            found.reads |= set(filter(kernel_state.is_users, list(namespace))) - found.binds
        unsure = found.may_bind - found.binds
        wanted = found.reads | found.late_reads | unsure
        self._before = {name: kernel_state.variable(name) for name in wanted}
        self._classes = {n for n in self._before if issubclass(type(namespace.get(n)), type)}
        # Rebinding a name to the same object is undetectable, unless the name is removed first.
        small = [n for n in unsure if self._before[n].hash and self._before[n].fingerprint.is_exact]
        self._pinned = {name: namespace[name] for name in small if name in namespace}
        self._swapped = self._pinned.keys() - found.reads - found.late_reads
        self._threads = set(threading.enumerate())
        self.reach = reach = self._reach_of(self._before.values())
        self.in_place = InPlaceChanges(self.effects, self._functions, self.names)
        self.in_place.prepare(self._before, reach)
        self.libraries = LibraryUse(self.by, self.run, self.body, self.effects, reach)
        uses_libraries = bool(reach.libraries or reach.imported)
        self._generators = GeneratorUse(uses_libraries or reach.usage.has_calls)
        self._is_clock_watched = uses_libraries and not reach.varies_by
        self.files.listen(reach.libraries | reach.imported, reach.usage.calls)
        for name in self._swapped:
            del namespace[name]
        import_hook.listen(self)
        self._secrets.start()
        if self._is_clock_watched:
            self._clock.start()
        self._began = time.monotonic()

    def _reach_of(self, versions: Any, *made: Fingerprint) -> Reach:
        values = [version.fingerprint for version in versions]
        return Reach(self.effects, self.names, self._functions, values, self.sees_all, made)

    def before_import(self, spec: Any) -> bool:
        self._clock.stop()
        self._generators.before_import()
        if is_users := self.libraries.before_import(spec):
            # What the user's new module reaches is not known yet.
            self._is_clock_watched &= self.libraries.are_all_repeatable
            if self._is_clock_watched:
                self._clock.start()
        return is_users

    def after_import(self, spec: Any) -> None:
        self._clock.stop()
        self._generators.after_import(spec.name, is_users=self.libraries.after_import(spec))
        if self._is_clock_watched:
            self._clock.start()

    def stop(self) -> None:
        self._clock.stop()
        self._secrets.stop()
        import_hook.listen(None)
        self._generators.stop()
        self.files.stop([path_of(resource) for resource in self._written_files])
        self.seconds = time.monotonic() - self._began - self.files.import_seconds
        self._rebound = self._swapped & kernel_state.namespace.keys()
        kernel_state.namespace.update({n: self._pinned[n] for n in self._swapped - self._rebound})

    def conclude(self, has_succeeded: bool) -> None:
        if import_hook.faults:
            fault, import_hook.faults[:] = import_hook.faults[0], []
            raise fault
        uses_libraries = bool(self.reach.libraries or self.reach.imported)
        self.files.resolve(self._written_files, uses_libraries, self._has_trace)
        self.files.read_on_import.update(self._secrets.read_on_import)
        self.imported = user_modules.notice(self.files.read_on_import)
        packages.note_loaded(self.imported)
        bound = self._bound(has_succeeded)
        self._pinned.clear()
        self._note_reads(bound, has_succeeded)
        current = {n: kernel_state.fingerprint_of(n) for n in bound & kernel_state.namespace.keys()}
        made = [one for one in current.values() if one.parts or one.is_lazy]
        self.reach = reach = self._reach_of(self.reads.values(), *made)
        reach.add_files(self.files.read)
        for name in reach.looked_up(self.body, bound) - self.reads.keys():
            self.reads[name] = kernel_state.variable(name)
        self._note_files()
        self._note_user_modules()
        self._note_generators()
        self._note_packages()
        self._note_secrets(current)
        assumed = {n: self.in_place.assumed_parts(n, now, self.reads) for n, now in current.items()}
        held = self.libraries.notice_changes(reach, self.reads, self.files.has_run_programs)
        opened = (kernel_state.namespace[n] for n, one in current.items() if one.is_opaque)
        if self.files.has_connected or any(map(connections.is_connection, opened)):
            self.libraries.forget_clients_states()
        self._queried = self._only_queried(bound) if has_succeeded else set()
        used = {name: one for name, one in self.reads.items() if name not in self._queried}
        self.in_place.find(used, bound | self._queried, current, reach, held)
        function_effects.learn((code for one in current.values() for code in one.codes), self.body)
        self._note_working_folder()
        self.reads.update(self.libraries.reads())
        self._note_library_writes(current)
        for name in bound | current.keys():
            if (now := current.get(name)) is None:
                self.writes[name] = Version(None, self.run, self.by)
                continue
            parts = assumed[name] if name in bound else kernel_state.versions[name].assumed
            self.writes[name] = Version(self._hash(name, now, bound), self.run, self.by, now, parts)
        self._links = self._find_links()
        linked = (name for shares, borrows in self._links.values() for name in shares + borrows)
        # The resources that the cell read, and has changed or keeps a part of.
        self.ties = {*linked, *self.in_place.changed} & self.reads.keys()
        given = [(r, one.hash, r in self.ties and one.lineage) for r, one in self.reads.items()]
        self.lineage = kernel_state.hash_of(self._source, sorted(given))
        self.dragged = {name: kernel_state.versions[name] for name in self.in_place.drags}
        for resource, version in self.writes.items():
            kernel_state.put(resource, version._replace(lineage=self.lineage))

    def _only_queried(self, bound: set[str]) -> set[str]:
        """The connections through which the cell has only read a server, and so not changed.

        Otherwise each query would depend on the one above it, and be sent again whenever that is.
        """
        is_used = any(one.fingerprint.is_opaque for one in self.reads.values())
        if not (is_used and unseen_changes.only_reads_a_database(self.reach)):
            return set()
        # A cursor shares its connection, which the cell need not name.
        opaque = (n for n, one in kernel_state.versions.items() if one.fingerprint.is_opaque)
        found = {name: kernel_state.namespace.get(name) for name in opaque if name not in bound}
        return {name for name, value in found.items() if connections.is_connection(value)}

    def _hash(self, name: str, now: Fingerprint, bound: set[str]) -> str:
        """A value's hash. Beyond a sample, the way that it was made stands for its content."""
        if now.is_exact:
            return now.hash
        if connections.is_connection(kernel_state.namespace[name]):
            # One that is opened again is as good as the old.
            code = [ast.dump(one) for one in self.body if not effects.only_shows(one)]
            return kernel_state.hash_of(self._hash_with_inputs(code, is_repeatable=True), name)
        if now.is_opaque or now.is_lazy:
            now.varies_by = self.reach.varies_in_use
        elif name in bound and (self.uncacheable_reason or self.reach.libraries & _UNORDERED):
            now.whole = whole_hash_of(kernel_state.namespace[name])
        if now.whole and name in bound:
            return kernel_state.hash_of(now.whole, now.hash)
        return kernel_state.hash_of(self._origin(now.has_figure), name, now.hash)

    @property
    def uncacheable_reason(self) -> str | None:
        """What could make a second run differ."""
        if any(use.has_drawn_unseeded for use in self._generators.uses.values()):
            return repeatability.CHANCE
        return self.files.uncacheable_reason or self.reach.varies_by or self._clock.found

    @property
    def _is_repeatable(self) -> bool:
        leaves_something = self.writes or self.files.changed
        is_unlisted = self.files.made or self.files.is_summarised
        return not (is_unlisted or (leaves_something and self.uncacheable_reason))

    @property
    def has_left_threads(self) -> bool:
        """Whether the cell left a thread running, other than idle workers or tqdm's monitor."""
        started = set(threading.enumerate()) - self._threads
        own = (one for one in started if type(one).__module__ in ("threading", "__main__"))
        return any("Pool" not in one.name for one in own)

    def _origin(self, of_figure: bool) -> str:
        """Hashes the cell's code and inputs, to stand for content that cannot be compared."""
        if of_figure not in self._origins:
            code = [ast.dump(one) for one in self.body if not effects.only_shows(one, of_figure)]
            self._origins[of_figure] = self._hash_with_inputs(code)
        return self._origins[of_figure]

    def _hash_with_inputs(self, code: list[str], is_repeatable: bool = False) -> str:
        # Which optional packages are loaded depends on what else has run.
        inputs = ((r, one.hash) for r, one in self.reads.items() if r not in self._optional)
        unique = not is_repeatable and (self.uncacheable_reason or not code) and self.run
        return kernel_state.hash_of(code, sorted(pair for pair in inputs if pair[1]), unique)

    def _bound(self, has_succeeded: bool) -> set[str]:
        is_plain = not (
            self.sees_all or self.effects.stars or "__magic__" in self.reach.usage.calls
        )
        is_quick = self.seconds < _QUICK_SECONDS
        bound = kernel_state.rebound(self.names.may_bind if is_plain and is_quick else None)
        bound |= self._rebound
        if has_succeeded:
            bound |= self.names.binds
            for target in bound & self.names.bound_with.keys():
                bound |= self.names.bound_with[target]
            for module in filter(None, map(sys.modules.get, self.effects.stars)):
                public = (name for name in vars(module) if name[0] != "_")
                bound |= set(vars(module).get("__all__", public))
        else:
            bound |= names.Names(self.body[: max(self.files.statements - 1, 0)]).binds
        return set(filter(kernel_state.is_users, bound))

    def _note_reads(self, bound: set[str], has_succeeded: bool) -> None:
        read = self.names.reads | (self.names.late_reads - bound)
        if has_succeeded:
            # The cell may have rebound these to the same objects, so it depends on their values.
            unsure = self.names.may_bind - bound - self._swapped
            read |= {name for name in unsure if self._before.get(name, ABSENT).hash}
        self.reads = {n: self._before[n] for n in read if not IPYTHON_NAMES.fullmatch(n)}
        if self._reads_history:
            self.reads[HISTORY] = Version(hash_of_history(executions))
            kernel_state.irreversible.add(HISTORY)

    def _note_files(self) -> None:
        found = self.files
        for resource, digest in found.read.items():
            self.reads[resource] = kernel_state.file_as_found(resource, digest)
        for resource, digest in found.written.items():
            self.writes[resource] = Version(digest, self.run, self.by)
        kernel_state.notice_effects(found.changed, self.run, self.by)

    def _note_user_modules(self) -> None:
        """Records a read of each user module's files, as they were when it was imported."""
        if not user_modules.known:
            return
        imports = (*self.effects.imports, *self.imported)
        modules = self.reach.modules | user_modules.reachable_modules(set(), imports)
        for resource, digest in user_modules.files_of(modules).items():
            if resource in self.writes:
                continue
            found = kernel_state.file_as_found(resource, hash_of(resource))
            if found.hash == digest:
                self.reads[resource] = found
            # Data that a cell has written since would come too late in a clean run as well.
            elif resource.endswith(".py") or not found.by:
                self.reads[resource] = Version(digest)

    def _note_generators(self) -> None:
        reads, writes = self._generators.resources(self.run, self.by, self.reach.imported)
        self.reads.update(reads)
        self.writes.update(writes)

    def _note_packages(self) -> None:
        """Records a read of each package at the version that is in memory."""
        libraries = self.reach.libraries | self.reach.imported
        needed, self._optional = packages.used_through(libraries) if libraries else ({}, {})
        for resource, version in (needed | self._optional).items():
            kernel_state.as_it_is(resource)
            self.reads[resource] = Version(version)

    def _note_secrets(self, current: dict[str, Fingerprint]) -> None:
        read = self._secrets.versions(self._source, self.reach, self.files, current.values())
        for resource, version in read.items():
            kernel_state.as_it_is(resource)
            self.reads.setdefault(resource, Version(version))

    def _note_library_writes(self, current: dict[str, Fingerprint]) -> None:
        def hash_of_code(word: str | None) -> str:
            """Hashes the statements with that word and their inputs, or else the whole cell."""
            code = [(one, ast.dump(one)) for one in self.body]
            if not (chosen := [(one, text) for one, text in code if word and word in text]):
                return self._hash_with_inputs([text for _, text in code])
            used = sorted(effects.Effects(one for one, _ in chosen).usage.names)
            given = [current.get(n) or self.reads.get(n, ABSENT) for n in used]
            return kernel_state.hash_of([text for _, text in chosen], [one.hash for one in given])

        values = {**{n: one.fingerprint for n, one in self.reads.items()}, **current}
        reads, writes = self.libraries.writes(hash_of_code, values)
        self.reads.update(reads)
        self.writes.update({r: Version(digest, self.run, self.by) for r, digest in writes.items()})

    def _note_working_folder(self) -> None:
        """Records a change of working folder as a write, and as a read since it may be relative."""
        resource, now = WORKING_FOLDER, kernel_state.working_folder()
        has_moved, known = now != self._began_in, kernel_state.version_of(resource)
        if has_moved or "%cd" in self.effects.settings or "chdir" in self.effects.usage.members:
            self.writes[resource] = Version(now, self.run, self.by)
            # A rerun that is already in the folder that it moved to last time needs no read.
            if has_moved or known.by != self.by:
                self.reads[resource] = known

    def _find_links(self) -> dict[str, tuple[list[str], list[str]]]:
        """For each written name: those that it shares objects with, and those it borrows from."""
        both = (*self.reads.items(), *self.writes.items()) if self.writes else ()
        neighbours = Neighbours([(n, one.fingerprint) for n, one in both])
        found = {}
        for name, version in self.writes.items():
            if not (near := neighbours.of(its := version.fingerprint)):
                continue
            rest = [(n, other) for n, other in near if n not in self._queried]
            shares = {n for n, other in rest if its.shares_parts_with(other)}
            # A view of a frame's memory, which the frame does not know to copy.
            shares |= {n for n, other in rest if other.borrows_from(its) and n not in self.writes}
            borrows = {n for n, other in rest if its.borrows_from(other)} - shares
            if shares or borrows:
                found[name] = sorted(shares), sorted(borrows)
        return found

    def trace(self) -> dict[str, Any]:
        """Returns the fields of notebook/trace.py's Trace, except the versions that were read."""
        writes = {}
        for resource, version in self.writes.items():
            shares, borrows = self._links.get(resource, ([], []))
            codes = version.fingerprint.codes
            uses = function_effects.of_codes(codes).loads if codes else ()
            is_mutable = version.fingerprint.is_mutable
            writes[resource] = version.hash, is_mutable, shares, borrows, sorted(uses)
        values = (one for name, one in self.reads.items() if name not in self._classes)
        has_instances = any(one.fingerprint.borrowed for one in values)
        classes = [n for n in self._classes & self.reads.keys() if self.reads[n].fingerprint.parts]
        return {
            "writes": writes,
            "compared": sorted({*(classes if has_instances else ()), *self.libraries.kept}),
            "changed": sorted(self.in_place.changed),
            "drags": self.in_place.drags,
            "libraries": sorted(self.libraries.groups),
            "stateful": sorted(self.reach.stateful),
            "uses_network": self.files.has_connected,
            "builds_on": sorted(
                self.files.written.keys() & self.files.read.keys() - self.files.vacant
            ),
            "is_repeatable": self._is_repeatable,
            "sees_all": self.sees_all,
            "seconds": round(self.seconds, 3),
        }
