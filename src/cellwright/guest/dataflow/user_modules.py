"""The workspace's own modules: the files that each was made from, and what its functions do."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.util
import os
import re
import sys
import time
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from cellwright.guest.analysis import names
from cellwright.guest.dataflow import file_hashes, function_effects
from cellwright.guest.dataflow.file_hashes import Hashes


class UserModule(NamedTuple):
    """A module that was imported from the workspace's folder."""

    # Hashes at import time: of its source, the files it read, and those of its own imports.
    files: Hashes
    # The modules that are imported anywhere in its source.
    imports: set[str]
    definitions: list[Any]


# One that has been dropped stays here until it is imported again, as variables may still hold it.
known: dict[str, UserModule] = {}
_seen: set[str] = set()
_began = time.time()
_effects_of = functools.lru_cache(4096)(function_effects.of_definition)


def notice(read_on_import: Hashes) -> set[str]:
    """The names of all modules that were imported since the last call."""
    if len(sys.modules) == len(_seen):
        return set()
    loaded = sys.modules.copy()
    new = loaded.keys() - _seen
    _seen.clear()
    _seen.update(loaded)
    for name in new:
        members = vars(loaded[name]) if type(loaded[name]) is type(sys) else {}
        if resource := file_hashes.source_of(members):
            files = {**read_on_import, resource: file_hashes.hash_of(resource)}
            known[name] = UserModule(files, *_contents(resource, members.get("__package__")))
            # Removes new bytecode, as Python checks it only by the source's size and whole second.
            with contextlib.suppress(OSError, KeyError, TypeError):
                if os.stat(members["__cached__"]).st_mtime >= _began:
                    os.remove(members["__cached__"])
    for name in new & known.keys():
        known[name].files.update(files_of(_reached({name})))
    return new


def _contents(resource: str, package: str | None) -> tuple[set[str], list[Any]]:
    try:
        with open(file_hashes.path_of(resource), "rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = list(ast.walk(ast.parse(file.read())))
        imports = set(_imported(nodes, package))
    except (OSError, SyntaxError, ValueError, RecursionError, ImportError):
        return set(), []
    return imports, [node for node in nodes if isinstance(node, names.DEFINITIONS)]


def _imported(nodes: list[ast.AST], package: str | None) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def _reached(modules: Iterable[str]) -> set[str]:
    """The user modules that importing these runs, or may run later."""
    found, pending = set[str](), list(modules)
    while pending:
        name = pending.pop()
        pending += filter(None, [name.rpartition(".")[0]])
        if name in known and name not in found:
            found.add(name)
            pending += known[name].imports
    return found


def reachable_modules(libraries: set[str], imports: Iterable[str] = ()) -> set[str]:
    """The user modules that code may run, if it uses those packages and has those imports."""
    wanted = libraries | {name.partition(".")[0] for name in imports}
    return _reached(name for name in known if name.partition(".")[0] in wanted)


def files_of(modules: Iterable[str]) -> Hashes:
    return {file: digest for name in sorted(modules) for file, digest in known[name].files.items()}


def libraries_of(modules: Iterable[str]) -> set[str]:
    return {one.partition(".")[0] for name in modules for one in (name, *known[name].imports)}


def effects_of(modules: Iterable[str], code: str) -> function_effects.FunctionEffects:
    """Returns the effects of the modules' definitions that `code` names, and of their callees."""
    left = [definition for name in modules for definition in known[name].definitions]
    found: list[function_effects.FunctionEffects] = []
    while code:
        words = set(re.findall(r"\w+", code))
        named = [_effects_of(one) for one in left if one.name in words]
        left = [one for one in left if one.name not in words]
        found += named
        code = "\n".join(called.calls for called in named)
    return function_effects.FunctionEffects(found)


def holder_of(value: Any) -> str | None:
    """Returns the name of a user module that has this value as a global, if any."""
    loaded = ((name, vars(sys.modules[name])) for name in known if name in sys.modules)
    return next((n for n, its in loaded if any(one is value for one in its.values())), None)


def outdated() -> list[str]:
    def has_changed(files: Hashes) -> bool:
        return any(file_hashes.hash_of(resource) != digest for resource, digest in files.items())

    return [name for name, one in known.items() if name in _seen and has_changed(one.files)]


def drop_outdated() -> None:
    for name in outdated():
        _seen.discard(name)
        module = sys.modules.pop(name, None)
        package, _, last = name.rpartition(".")
        if package in sys.modules and vars(sys.modules[package]).get(last) is module:
            vars(sys.modules[package]).pop(last, None)
        importlib.invalidate_caches()
