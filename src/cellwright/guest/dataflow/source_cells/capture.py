"""Writes what the last cell brought in to the staging folder, and describes it for the daemon."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import pickle
import shutil
import types
import warnings
from typing import Any

from cellwright.guest import secret_values
from cellwright.guest.analysis import random_state
from cellwright.guest.analysis.known_libraries import is_client, is_standard
from cellwright.guest.analysis.names import Names
from cellwright.guest.analysis.random_state import GENERATORS
from cellwright.guest.dataflow import file_hashes, kernel_state, user_modules
from cellwright.guest.dataflow.cell_trace import CellTracer
from cellwright.guest.dataflow.libraries.library_state import library_of
from cellwright.guest.dataflow.source_cells import origins, value_hashes
from cellwright.guest.file_rules import FileRules
from cellwright.guest.file_signatures import CHANGED
from cellwright.guest.sources import connections, places, setup_statements, value_files

_MOST_FILES = 2000
# Past this, an object is made again from the files that the cell fetched, as a model can be.
_PICKLE_BESIDE_FILES_BYTES = 10_000_000
# Their state holds the data itself, where others' holds only a pool of connections.
_HOLDING_DATA = ("duckdb", "magics")
_MOST_SEARCHED_FOLDERS = 500
_CREDENTIAL_HEADERS = ("authorization", "proxy-authorization", "cookie")


class _NotKept(Exception):
    """No snapshot can be taken. The text says why, as a clause."""


class _LeftOut(Exception):
    """A variable cannot be in the snapshot. The text is the reason's key."""


class _Inspection:
    """A file that only counts what it is given, and searches it for secrets."""

    def __init__(self, most_bytes: float) -> None:
        self.size, self._most_bytes = 0, most_bytes
        self._search = secret_values.StreamCheck()

    def write(self, content: Any) -> None:
        content = content.raw() if hasattr(content, "raw") else content
        self.size += len(content)
        if self.size > self._most_bytes:
            raise _LeftOut("too_large")
        if self._search.feed(content):
            raise _LeftOut("secret")


class _InspectingPickler(pickle.Pickler):
    """Stops at a request or a session that is signed in, whose token need be no known secret."""

    def reducer_override(self, value: Any) -> Any:
        if is_client(str(type(value).__module__).partition(".")[0]):
            held = getattr(value, "__dict__", {})
            headers = held.get("headers") or held.get("_headers") or ()
            has_cookies = type(value).__name__ == "Session" and held.get("cookies")
            is_sent = any(str(name).lower() in _CREDENTIAL_HEADERS for name in headers)
            if is_sent or has_cookies or held.get("auth"):
                raise _LeftOut("secret")
        return NotImplemented


def take(options_json: str) -> dict[str, Any] | str:
    """Takes the last cell's snapshot, or says in a clause why there can be none."""
    if origins.last_tracer is None:
        return "the kernel has moved on"
    try:
        return _Capture(origins.last_tracer, json.loads(options_json)).take()
    except _NotKept as reason:
        return str(reason)
    except OSError as error:
        return f"it could not be written ({error.strerror})"


class _Capture:
    """One snapshot. `options` has the staged files' `prefix`, their `room`, and the `downloads`."""

    def __init__(self, tracer: CellTracer, options: dict[str, Any]) -> None:
        self._tracer, self._options, self._room = tracer, options, options["room"]
        self._staged: dict[str, str] = {}
        self._numbers = itertools.count()
        self._stems: set[str] = set()
        self._files: dict[str, dict[str, Any]] = {}
        self._links: dict[str, str] = {}
        self._left_out: dict[str, str] = {}
        self._withheld: list[str] = []

    def take(self) -> dict[str, Any]:
        """Returns the fields of notebook/snapshot.py's class, and where each file is staged."""
        os.makedirs(os.path.dirname(self._options["prefix"]), exist_ok=True)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return self._take()
        except BaseException:
            self._discard(list(self._staged))
            raise

    def _take(self) -> dict[str, Any]:
        tracer, namespace = self._tracer, kernel_state.namespace
        self._take_files()
        written = [name for name in tracer.writes if ":" not in name]
        defined = setup_statements.defined_names(tracer.body) - tracer.effects.edits
        names = sorted(n for n in written if n in namespace and n not in defined)
        variables = {n: stored for n in names if (stored := self._take_variable(n))}
        for resource in tracer.writes:
            if resource.endswith(":state"):
                is_live = library_of(resource) in _HOLDING_DATA
                self._left_out[resource] = "connection" if is_live else "state"
        generators = {
            resource: self._write(random_state.state_of(resource), resource.replace(":", "-"))
            for resource in GENERATORS
            if resource in tracer.writes and tracer.writes[resource].hash
        }
        setup = setup_statements.setters(tracer.body, namespace, loads_dotenv=True)
        setup += [one for one in tracer.body if isinstance(one, setup_statements.DEFINITIONS)]
        named = {name for statement in setup for name in Names([statement]).reads}
        gone = (r for r, one in tracer.writes.items() if r.startswith("file:") and not one.hash)
        return {
            "variables": variables,
            "together": self._take_together(list(variables)),
            "generators": generators,
            "deleted": [name for name in written if name not in namespace],
            "left_out": self._left_out,
            "setup_needs": sorted(named),
            "hashes": value_hashes.of_versions(
                {n: tracer.writes[n] for n in written if n in namespace and n not in self._left_out}
            ),
            "imports": sorted(filter(_is_package, tracer.imported)),
            "files": self._files,
            "links": self._links,
            "folders": _places(tracer.files.made),
            "removed": _places(gone),
            "obstacle": self._obstacle(list(variables)),
            "contents": {name: _described(path) for name, path in self._staged.items()},
            "staged": {name: os.path.basename(path) for name, path in self._staged.items()},
        }

    def _create(self, name: str) -> str:
        self._staged[name] = f"{self._options['prefix']}.{next(self._numbers)}"
        return self._staged[name]

    def _discard(self, names: list[str]) -> None:
        for name in names:
            with contextlib.suppress(OSError):
                os.remove(self._staged.pop(name))

    def _take_files(self) -> None:
        tracer, downloads = self._tracer, set(self._options["downloads"])
        written = (r for r, one in tracer.writes.items() if r.startswith("file:") and one.hash)
        found = [place for place in _places(written) if not places.is_outside(place)]
        for place, access in origins.outside_files(tracer):
            if access & CHANGED or place in downloads:
                # A cache may name its files by their hashes, and link to those.
                target = places.place_of(os.path.realpath(places.path_of(place))) or ""
                found += [place, target] if places.is_outside(target) else []
            if tracer.files.is_summarised or len(found) > _MOST_FILES:
                break
        if tracer.files.is_summarised or len(found) > _MOST_FILES:
            raise _NotKept("it writes thousands of files")
        paths = {place: places.path_of(place) for place in found}
        paths = {place: path for place, path in paths.items() if os.path.isfile(path)}
        real = {p: path for p, path in paths.items() if not os.path.islink(path)}
        self._room -= sum(map(os.path.getsize, real.values()))
        if self._room < 0:
            raise _NotKept("what it brings in is too large")
        rules = FileRules()
        for place, path in real.items():
            if rules.is_secret(place.removeprefix(places.HOME)) or _holds_secret(path):
                self._withheld.append(place)
                continue
            shutil.copyfile(path, self._create(name := _stored_name(place)))
            self._files[place] = {"name": name, "mode": os.stat(path).st_mode & 0o777}
        self._find_links([path for path in paths.values() if os.path.islink(path)])

    def _find_links(self, links: list[str]) -> None:
        """Adds the links to its files, which in a cache lie close by."""
        targets = {os.path.realpath(places.path_of(place)): place for place in self._files}
        cached = (path for path, place in targets.items() if place.startswith(places.HOME))
        for top in {os.path.dirname(os.path.dirname(path)) for path in cached}:
            for folder, _, names in itertools.islice(os.walk(top), _MOST_SEARCHED_FOLDERS):
                links += filter(os.path.islink, (f"{folder}/{name}" for name in names))
        for link in links:
            if (target := targets.get(os.path.realpath(link))) and (place := places.place_of(link)):
                self._links[place] = target

    def _take_variable(self, name: str) -> dict[str, Any] | None:
        value = kernel_state.namespace[name]
        try:
            if connections.is_live_type(type(value)):
                raise _LeftOut("connection")
            if self._tracer.writes[name].fingerprint.has_figure:
                raise _LeftOut("unsaved")
            return self._write(value, name)
        except _LeftOut as reason:
            self._left_out[name] = str(reason)
        except OSError:
            raise
        except Exception:
            self._left_out[name] = "unsaved"
        return None

    def _write(self, value: Any, name: str, is_open: bool = True) -> dict[str, Any]:
        inspection, before = _Inspection(self._room), set(self._staged)
        if not isinstance(value, types.ModuleType):
            # Whatever the format, a pickle shows all of a value's text.
            _InspectingPickler(inspection, protocol=5).dump(value)
        # Some disks take `df` and `DF` for one name.
        stem = next(
            s for n in itertools.count() if (s := name + "_" * n).lower() not in self._stems
        )
        self._stems.add(stem.lower())
        try:
            write = value_files.write_open if is_open else value_files.write_pickle
            kind, names = write(value, stem, self._create)
        except Exception:
            self._discard([one for one in self._staged if one not in before])
            if self._files and inspection.size > _PICKLE_BESIDE_FILES_BYTES:
                raise _LeftOut("unsaved") from None
            kind, names = value_files.write_pickle(value, stem, self._create)
        self._room -= sum(os.path.getsize(self._staged[one]) for one in names)
        return {"format": kind, "files": names}

    def _take_together(self, names: list[str]) -> dict[str, Any] | None:
        """Pickles the variables that share objects, as files of their own would part them."""
        prints = {name: self._tracer.writes[name].fingerprint for name in names}
        pairs = itertools.permutations((name for name in names if prints[name].parts), 2)
        sharing = sorted({a for a, b in pairs if prints[a].shares_parts_with(prints[b])})
        if sharing:
            try:
                values = {name: kernel_state.namespace[name] for name in sharing}
                return self._write(values, "shared-objects", is_open=False)
            except _LeftOut:
                raise _NotKept("what it brings in is too large") from None
        return None

    def _obstacle(self, names: list[str]) -> str | None:
        """Why a replay would not leave the kernel as a run does. A clean run would show that."""
        tracer = self._tracer
        if own := [place for place in self._withheld if not places.is_outside(place)]:
            return f"it writes a secret to {own[0]}"
        for name in sorted({*tracer.in_place.changed, *tracer.effects.edits}.intersection(names)):
            # Only its name is stored, and no hash would show what is lost.
            is_definition = isinstance(kernel_state.namespace[name], (type, types.FunctionType))
            if is_definition and not value_hashes.can_be_compared(tracer.writes[name].fingerprint):
                return f"it changes the attributes of {name}"
        for name in names:
            its = tracer.writes[name].fingerprint
            for other, version in kernel_state.versions.items() if its.parts else ():
                if other not in tracer.writes and its.shares_parts_with(version.fingerprint):
                    return f"{name} shares objects with {other}, and a copy would not"
        if tracer.has_left_threads:
            return "it leaves a thread running"
        return None


def _places(resources: Any) -> list[str]:
    return sorted(filter(None, map(places.place_of, map(file_hashes.path_of, resources))))


def _stored_name(place: str) -> str:
    if folder := {places.HOME: "home", places.TEMPORARY: "tmp"}.get(place[:2]):
        return f"{folder}/{place[2:]}"
    return f"files/{place.removeprefix('./')}"


def _is_package(module: str) -> bool:
    """A driver may be imported only as a library connects, and the lock has to name it too."""
    is_public = "." not in module and not module.startswith("_")
    return is_public and module not in user_modules.known and not is_standard(module)


def _holds_secret(path: str) -> bool:
    search = secret_values.StreamCheck()
    return any(map(search.feed, file_hashes.blocks_of(path)))


def _described(path: str) -> dict[str, Any]:
    return {"sha256": file_hashes.sha256_of(path), "size": os.path.getsize(path)}
