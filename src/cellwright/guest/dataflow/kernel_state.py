"""What the kernel holds: for each variable, file, setting and generator, whose version it is."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
import time
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

from cellwright.guest.analysis import random_state
from cellwright.guest.constants import FILE_KINDS, WORKING_FOLDER
from cellwright.guest.dataflow import data_fingerprints, file_hashes, fingerprints, user_modules

IPYTHONS = re.compile(r"_+|_i+|_i?\d+|_[iod]h|_exit_code|__\w+__|In|Out")
# Looking at very many files before each cell may take up a tenth of the time, and no more.
_FREE_GLANCE_SECONDS, _GLANCE_PAUSE_FACTOR = 0.1, 10
_CROWDED = 500
_STORES_OF_SETTINGS = ("RcParams", "_Environ")
_NOTHING = fingerprints.Print()


class Held(NamedTuple):
    # Equal stamps mean equal content. What is absent has none.
    stamp: str | None
    # The execution that wrote it, and that one's cell. Both are empty for what came from outside.
    run: str = ""
    by: str = ""
    print: fingerprints.Print = _NOTHING
    # Parts that it is taken to have, of values that are too large to be searched.
    assumed: frozenset[int] = frozenset()
    # How it came about. Values with the same lineages share their objects in the same way.
    lineage: str = ""


ABSENT = Held(None)
namespace: dict[str, Any] = {}
held: dict[str, Held] = {}
# Values that are out of the namespace for a while.
shelf: dict[str, tuple[Any, Held]] = {}
_hidden: dict[str, Any] = {}
_addresses: dict[str, int] = {}
_untold: set[str] = set()
_files: dict[str, None] = {}
_settings: set[str] = set()
_next_glance = 0.0
# Where the kernel was before any code that we watched moved it.
_start_folder = "."


def begin(shell: Any) -> None:
    global namespace, _hidden
    if namespace is not shell.user_ns:
        namespace, _hidden = shell.user_ns, shell.user_ns_hidden
        rebound()


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def is_users(name: Any) -> bool:
    if type(name) is not str or not name.isidentifier() or IPYTHONS.fullmatch(name):
        return False
    return name not in _hidden or _hidden[name] is not namespace.get(name)


def put(thing: str, version: Held) -> None:
    _untold.add(thing)
    if thing.startswith(FILE_KINDS):
        _files[thing] = None
    elif version.stamp is None:
        held.pop(thing, None)
        _settings.discard(thing)
        return
    elif thing.startswith("setting:"):
        _settings.add(thing)
    held[thing] = version


def untold() -> dict[str, Any]:
    """The changes since the last call, for the daemon's copy."""
    changes = {thing: held.get(thing, ABSENT)[:3] for thing in _untold}
    _untold.clear()
    return changes


def rebound(likely: set[str] | None = None) -> set[str]:
    """The names that hold another object, or none, since the last call. No object is kept alive.

    In a crowded namespace it looks only at the `likely` ones, if those are given.
    """
    global _addresses
    # As good as `id`, which is slow under an audit hook.
    address_of = object.__hash__
    if likely is not None and len(namespace) > _CROWDED:
        old = {name: _addresses.pop(name) for name in likely if name in _addresses}
        now = {name: address_of(namespace[name]) for name in likely if name in namespace}
        _addresses.update(now)
    else:
        values = namespace.copy()
        old, now = _addresses, dict(zip(values, map(address_of, values.values())))
        _addresses = now
    return {name for name, _ in old.items() ^ now.items() if is_users(name)}


def print_now(name: str, assumed: frozenset[int] = frozenset()) -> fingerprints.Print:
    found = data_fingerprints.print_of(namespace[name])
    found.parts |= assumed
    if user_modules.known and (modules := user_modules.behind(found.libraries)):
        found.digest = digest(found.digest, sorted(user_modules.files_of(modules).items()))
    return found


def _from_outside(name: str) -> Held:
    if name not in namespace:
        return ABSENT
    found = print_now(name)
    return Held(found.digest if found.is_exact else os.urandom(12).hex(), print=found)


def variable(name: str) -> Held:
    if name not in held and name in namespace and is_users(name):
        put(name, _from_outside(name))
    return held.get(name, ABSENT)


def notice_variables(names: Iterable[str]) -> None:
    """In a kernel where a person's cells run too."""
    for thing in random_state.GENERATORS:
        random_state.state_of(thing)
    for name in rebound() & held.keys():
        put(name, _from_outside(name))
    for name in [name for name in names if name in held and name in namespace]:
        if print_now(name, held[name].assumed).differs_from(held[name].print):
            put(name, _from_outside(name))


def module_at(name: str) -> str:
    value = namespace.get(name)
    return value.__name__ if issubclass(type(value), type(sys)) else ""  # type: ignore[union-attr]


def library_set_through(name: str) -> str:
    """As in `pd.set_option(…)`, or after `from sklearn import set_config`."""
    value = namespace.get(name)
    is_its_own = type(value) is types.FunctionType or type(value).__name__ in _STORES_OF_SETTINGS
    library = module_at(name) or (str(value.__module__) if is_its_own else "")
    return "" if library == "__main__" else library.partition(".")[0]


def settings_for(libraries: Iterable[str]) -> dict[str, Held]:
    prefixes = tuple(f"setting:{library}:" for library in libraries)
    return {thing: held[thing] for thing in _settings if thing.startswith(prefixes)}


def working_folder() -> str:
    """As its stamp has it."""
    try:
        path = os.getcwd()
    except OSError:
        return "/(removed)"
    is_inside = (path + "/").startswith(file_hashes.top + "/")
    return os.path.relpath(path, file_hashes.top) if is_inside else path


def notice_working_folder() -> str:
    """A person or a thread may have moved the kernel."""
    global _start_folder
    now, known = working_folder(), held.get(WORKING_FOLDER)
    if known is None:
        _start_folder = now
    elif known.stamp != now:
        put(WORKING_FOLDER, Held(now))
    return now


def file_as_found(thing: str, stamp: str | None) -> Held:
    if thing not in held or held[thing].stamp != stamp:
        put(thing, Held(stamp))
    return held[thing]


def notice_files() -> None:
    for thing in list(_files):
        file_as_found(thing, file_hashes.stamp_of(thing))


def glance_at_files() -> None:
    global _next_glance
    if (began := time.monotonic()) >= _next_glance:
        notice_files()
        if (seconds := time.monotonic() - began) > _FREE_GLANCE_SECONDS:
            _next_glance = began + seconds * _GLANCE_PAUSE_FACTOR


def written_files() -> set[str]:
    return {thing for thing in _files if held[thing].by and thing.startswith("file:")}


def notice_effects(paths: Iterable[str], run: str, by: str) -> None:
    """An execution has changed these, and with them the listings and trees that they are in."""
    reached = set()
    for path in paths:
        while path != "/" and path not in reached:
            reached.add(path)
            path = os.path.dirname(path)
    for thing in [thing for thing in _files if reached and file_hashes.path_of(thing) in reached]:
        if (stamp := file_hashes.stamp_of(thing, thing.startswith("folder:"))) != held[thing].stamp:
            put(thing, Held(stamp, run, by))


def shelve(thing: str) -> None:
    if thing in random_state.GENERATORS and thing in held:
        shelf[thing] = random_state.state_of(thing), held[thing]
        random_state.set_state(thing, None)
    elif thing in namespace and thing in held:
        shelf[thing] = namespace.pop(thing), held[thing]
    else:
        return
    put(thing, ABSENT)


def put_back(thing: str, wanted: Held) -> None:
    """Nothing happens if that version is not at hand any more."""
    if thing in random_state.GENERATORS:
        if state := random_state.remembered(str(wanted.stamp)):
            random_state.set_state(thing, state)
            put(thing, wanted)
    elif thing == WORKING_FOLDER:
        with contextlib.suppress(OSError):
            os.chdir(os.path.join(file_hashes.top, wanted.stamp or _start_folder))
            put(thing, wanted)
    elif thing in shelf and shelf[thing][1][:2] == wanted[:2]:
        value, version = shelf.pop(thing)
        namespace[thing] = value
        is_intact = not print_now(thing, version.assumed).differs_from(version.print)
        put(thing, version if is_intact else _from_outside(thing)._replace(run="?", by=version.by))


def forget_variables() -> None:
    for name in [thing for thing in held if ":" not in thing]:
        put(name, ABSENT)
    rebound()
