"""Works out a cell's trace: its reads and writes, from its text and the state around its run."""

from __future__ import annotations

import ast
import re
import sys
import threading
import time
from typing import Any

from cellwright.guest.analysis import effects, magics, names, random_state
from cellwright.guest.constants import WORKING_FOLDER
from cellwright.guest.dataflow import function_effects, kernel_state, user_modules
from cellwright.guest.dataflow.file_access import FileAccess
from cellwright.guest.dataflow.file_hashes import hash_of, path_of
from cellwright.guest.dataflow.fingerprints import Fingerprint
from cellwright.guest.dataflow.kernel_state import ABSENT, IPYTHON_NAMES, Version

_QUICK_SECONDS = 0.02
_HISTORY = re.compile(r"_+|_\d+|Out")
_PLOTS = re.compile(r"\.(plot|hist|boxplot)\b|^sns\.", re.M)
_PYTHON_DRAWS = re.compile(r"rand|choice|shuffle|sample|uniform")
_SETTINGS_OF = {"seaborn": "matplotlib", "sys": "*", "warnings": "*", "logging": "*"}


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
        self.calls = f"{self.effects.calls}{self._functions.calls}"
        reads_history = any(map(_HISTORY.fullmatch, self.names.reads))
        self.sees_all = effects.looks_names_up(self.effects.calls) or reads_history
        self.sees_all |= "globals()" in self._functions.calls
        self.sees_all |= len(source) > magics.MOST_CHARACTERS
        self._draws_unseeded = False
        self.files = FileAccess(options.get("guard"))
        self.reads: dict[str, Version] = {}
        self.writes: dict[str, Version] = {}
        # Names that the cell read and changed in place.
        self.changed: set[str] = set()
        # Names that changed through an object shared with one in `changed`, with earlier hashes.
        self.drags: dict[str, str | None] = {}
        self.libraries: set[str] = set()
        self._modules: set[str] = set()
        self._origins: dict[bool, str] = {}
        self.seconds = 0.0

    def _globals_behind(self, name: str) -> names.Globals:
        codes = kernel_state.variable(name).fingerprint.codes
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
        self._states = {one: random_state.last_state_of(one) for one in random_state.GENERATORS}
        self._threads = set(threading.enumerate())
        self._called = self._reachable_libraries()
        self.files.listen(self._called, self.calls)
        for name in self._swapped:
            del namespace[name]
        self._began = time.monotonic()

    def _reachable_libraries(self) -> set[str]:
        """Returns the libraries that the cell can call, as far as is known before it runs."""
        libraries = set().union(*(one.fingerprint.libraries for one in self._before.values()))
        imports = (*self.effects.imports, *self._functions.imports)
        libraries |= {name.partition(".")[0] for name in imports}
        libraries |= user_modules.libraries_of(user_modules.reachable_modules(libraries))
        return libraries - {"builtins", "__main__", ""}

    def stop(self) -> None:
        self.files.stop([path_of(resource) for resource in self._written_files])
        self.seconds = time.monotonic() - self._began - self.files.import_seconds
        self._rebound = self._swapped & kernel_state.namespace.keys()
        kernel_state.namespace.update({n: self._pinned[n] for n in self._swapped - self._rebound})

    def conclude(self, has_succeeded: bool) -> None:
        self.files.resolve(self._written_files, bool(self._called), self._has_trace)
        imported = user_modules.notice(self.files.read_on_import)
        bound = self._bound(has_succeeded)
        self._pinned.clear()
        self._note_reads(bound, has_succeeded)
        self._note_files()
        if user_modules.known:
            self._note_user_modules(imported)
        self._note_generators(has_succeeded, bool(imported))
        current = {n: kernel_state.fingerprint_of(n) for n in bound & kernel_state.namespace.keys()}
        assumed = {name: self._assumed_parts(name, now) for name, now in current.items()}
        self._find_changes(bound, current)
        function_effects.learn((code for one in current.values() for code in one.codes), self.body)
        self._note_working_folder()
        self._note_libraries(current)
        for name in bound | current.keys():
            if (now := current.get(name)) is None:
                self.writes[name] = Version(None, self.run, self.by)
                continue
            parts = assumed[name] if name in bound else kernel_state.versions[name].assumed
            digest = now.hash
            if not now.is_exact:
                digest = kernel_state.hash_of(self._origin(now.has_figure), name, digest)
            self.writes[name] = Version(digest, self.run, self.by, now, parts)
        self._links = self._find_links()
        linked = (name for shares, borrows in self._links.values() for name in shares + borrows)
        # The resources that the cell read, and has changed or keeps a part of.
        self.ties = {*linked, *self.changed} & self.reads.keys()
        given = [(r, one.hash, r in self.ties and one.lineage) for r, one in self.reads.items()]
        self.lineage = kernel_state.hash_of(self._source, sorted(given))
        self.dragged = {name: kernel_state.versions[name] for name in self.drags}
        for resource, version in self.writes.items():
            kernel_state.put(resource, version._replace(lineage=self.lineage))

    @property
    def uncacheable_reason(self) -> str | None:
        """What could make a second run differ."""
        if self._draws_unseeded:
            return "unseeded randomness"
        return self.files.uncacheable_reason or effects.uncacheable_reason_in(self.calls)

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
            given = sorted((resource, one.hash) for resource, one in self.reads.items() if one.hash)
            unique = (self.uncacheable_reason or not code) and self.run
            self._origins[of_figure] = kernel_state.hash_of(code, given, unique)
        return self._origins[of_figure]

    def _bound(self, has_succeeded: bool) -> set[str]:
        is_plain = not (self.sees_all or self.effects.stars or "__magic__" in self.calls)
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

    def _note_files(self) -> None:
        found = self.files
        for resource, digest in found.read.items():
            self.reads[resource] = kernel_state.file_as_found(resource, digest)
        for resource, digest in found.written.items():
            self.writes[resource] = Version(digest, self.run, self.by)
        kernel_state.notice_effects(found.changed, self.run, self.by)

    def _note_user_modules(self, imported: set[str]) -> None:
        """Records a read of each user module's files, as they were when it was imported."""
        libraries = set().union(*(one.fingerprint.libraries for one in self.reads.values()))
        imports = (*self.effects.imports, *self._functions.imports, *imported)
        self._modules = user_modules.reachable_modules(libraries, imports)
        for resource, digest in user_modules.files_of(self._modules).items():
            if resource in self.writes:
                continue
            found = kernel_state.file_as_found(resource, hash_of(resource))
            if found.hash == digest:
                self.reads[resource] = found
            # Data that a cell has written since would come too late in a clean run as well.
            elif resource.endswith(".py") or not found.by:
                self.reads[resource] = Version(digest)
        theirs = user_modules.effects_of(self._modules, f"{self._source}\n{self.calls}")
        self.calls += theirs.calls
        self._functions.edits_arguments |= theirs.edits_arguments

    def _note_generators(self, has_succeeded: bool, has_imported: bool) -> None:
        seeded = {}
        if has_succeeded and "seed" in self.effects.calls:
            own = {"__main__", *self._modules}
            seeded = random_state.seeded_by(self.body, kernel_state.namespace, own, self.calls)
        for resource, before in self._states.items():
            now, known = random_state.state_of(resource), kernel_state.version_of(resource)
            if now is None or (now == before and resource not in seeded):
                continue
            is_seeded = known.hash or resource in seeded
            if not (is_seeded or self._has_drawn(resource, before, has_imported)):
                continue
            if not seeded.get(resource):
                self.reads[resource] = known
                self._draws_unseeded |= not known.hash
            if is_seeded:
                self.writes[resource] = Version(random_state.hash_of(now), self.run, self.by)

    def _has_drawn(self, resource: str, before: Any, has_imported: bool) -> bool:
        """Whether the cell drew from a generator, ignoring libraries that draw an id on import."""
        if resource == "random:python":
            return not has_imported or bool(_PYTHON_DRAWS.search(self.calls))
        if before is not None:
            return True
        if resource == "random:numpy":
            return random_state.numpy_has_drawn() is not False
        return bool(random_state.DRAWS.search(self.calls))

    def _assumed_parts(self, name: str, now: Fingerprint) -> frozenset[int]:
        sources = self.effects.with_sources({name}) if now.parts else ()
        large = [n for n in sources if n in self.reads and self.reads[n].fingerprint.is_cut_short]
        namespace = kernel_state.namespace
        parts = frozenset(id(namespace[name]) for name in large if name in namespace)
        now.parts |= parts
        return parts

    def _suspects(self, current: dict[str, Fingerprint]) -> set[str]:
        """Returns the names that the code's text suggests were changed in place."""
        suspects = self.effects.edits | self._functions.edits
        for name in self.effects.edits:
            sources = self.effects.with_sources({name}) - {name}
            only = self.reads.get(min(sources)) if len(sources) == 1 else None
            if not only or name not in current or current[name].shares_parts_with(only.fingerprint):
                suspects |= sources
        return suspects | self.names.loaded if self._functions.edits_arguments else suspects

    def _draws_on(self, name: str) -> bool:
        return name in self.effects.with_sources(self.effects.drawn) | self._functions.drawn

    def _find_changes(self, bound: set[str], current: dict[str, Fingerprint]) -> None:
        """Adds what was changed in place to `current`."""
        suspects = self._suspects(current)
        handed = self.effects.with_sources(self.effects.handed) | self._functions.handed
        # Each earlier fingerprint whose objects may have changed, and whether that is certain.
        pending: list[tuple[Fingerprint, bool]] = []

        def check(name: str, is_suspected: bool) -> bool:
            known = kernel_state.versions[name]
            now = kernel_state.fingerprint_of(name, known.assumed)
            is_unsure = is_suspected and not now.is_exact
            if has_changed := now.differs_from(known.fingerprint) or is_unsure:
                current[name] = now
                pending.append((known.fingerprint, True))
            return has_changed

        for name, version in self.reads.items():
            was = version.fingerprint
            if name in bound and was.parts:
                pending.append((was, name in suspects))
                self.changed |= {name} & suspects
            elif name not in bound and (was.parts or was.codes or was.borrowed):
                is_used = was.is_stream or (was.is_opaque and name in handed)
                is_used |= was.has_figure and self._draws_on(name)
                if check(name, name in suspects or is_used):
                    self.changed.add(name)
        while pending:
            was, is_certain = pending.pop()
            for name, known in list(kernel_state.versions.items()):
                its = known.fingerprint
                if not its.is_mutable or name in bound or name in current:
                    continue
                is_exposed = its.shares_parts_with(was) or its.borrows_from(was)
                if (is_exposed or was.borrows_from(its)) and check(name, is_certain and is_exposed):
                    if name in self.reads:
                        self.changed.add(name)
                    else:
                        self.drags[name] = known.hash

    def _note_working_folder(self) -> None:
        """Records a change of working folder as a write, and as a read since it may be relative."""
        resource, now = WORKING_FOLDER, kernel_state.working_folder()
        has_moved, known = now != self._began_in, kernel_state.version_of(resource)
        if has_moved or any(target == "%cd" for _, target, _ in self.effects.settings):
            self.writes[resource] = Version(now, self.run, self.by)
            # A rerun that is already in the folder that it moved to last time needs no read.
            if has_moved or known.by != self.by:
                self.reads[resource] = known

    def _note_libraries(self, current: dict[str, Fingerprint]) -> None:
        """Records reads of the settings of the libraries used, and writes of those it sets."""
        used = [one.fingerprint for one in self.reads.values()]
        used += [one for one in current.values() if one.parts]
        imported = self.names.loaded & self.names.binds
        used += [kernel_state.fingerprint_of(n) for n in imported if kernel_state.module_at(n)]
        libraries = set().union(*(one.libraries for one in used)) - {"builtins", ""}
        libraries |= {"matplotlib"} if _PLOTS.search(self.calls) else set()
        libraries |= user_modules.libraries_of(self._modules)
        # A program is given the environment variables.
        if self.files.has_run_programs:
            libraries.add("os")
        self.libraries = {_SETTINGS_OF.get(library, library) for library in libraries} | {"*"}
        for root, target, statement in self.effects.settings:
            library = kernel_state.library_set_through(root) if root else "*"
            if target == "%cd" or not library:
                continue
            library = _SETTINGS_OF.get(library, library)
            # What is in brackets may be a secret.
            shown = re.split(r"[(\[]", target)[0][:60]
            resource = f"setting:{library}:{shown}:{kernel_state.hash_of(target)[:8]}"
            named = {n.id for n in ast.walk(statement) if isinstance(n, ast.Name)}
            given = sorted(self.effects.with_sources(named) - {root})
            hashes = [self.reads[name].hash for name in given if name in self.reads]
            hashes += [current[name].hash for name in given if name in current]
            digest = kernel_state.hash_of(ast.dump(statement), hashes)
            self.writes[resource] = Version(digest, self.run, self.by)
        for resource, version in kernel_state.settings_for(self.libraries).items():
            if resource not in self.writes:
                self.reads[resource] = version

    def _find_links(self) -> dict[str, tuple[list[str], list[str]]]:
        """For each written name: those that it shares objects with, and those it borrows from."""
        both = ((n, one.fingerprint) for n, one in (*self.reads.items(), *self.writes.items()))
        others = [(name, other) for name, other in both if other.is_mutable]
        found = {}
        for name, version in self.writes.items():
            its = version.fingerprint
            rest = [(n, other) for n, other in others if other is not its and its.is_mutable]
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
            uses = function_effects.of_codes(version.fingerprint.codes).loads
            is_mutable = version.fingerprint.is_mutable
            writes[resource] = version.hash, is_mutable, shares, borrows, sorted(uses)
        values = (one for name, one in self.reads.items() if name not in self._classes)
        has_instances = any(one.fingerprint.borrowed for one in values)
        classes = [n for n in self._classes & self.reads.keys() if self.reads[n].fingerprint.parts]
        return {
            "writes": writes,
            "compared": sorted(classes) if has_instances else [],
            "changed": sorted(self.changed),
            "drags": self.drags,
            "libraries": sorted(self.libraries),
            "sees_all": self.sees_all,
            "seconds": round(self.seconds, 3),
        }
