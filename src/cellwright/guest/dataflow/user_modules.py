"""The workspace's own modules: the files that each was made from, and what its functions do."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.util
import os
import sys
import time
import warnings
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from cellwright.guest.analysis import effects, names
from cellwright.guest.dataflow import file_hashes, function_effects, type_kinds
from cellwright.guest.dataflow.data_fingerprints import fingerprint_of
from cellwright.guest.dataflow.file_hashes import Hashes


class UserModule(NamedTuple):
    """A module that was imported from the workspace's folder."""

    # Hashes at import time: of its source, the files it read, and those of its own imports.
    files: Hashes
    # The modules that are imported anywhere in its source.
    imports: set[str]
    definitions: list[Any]
    # What its statements outside any definition do.
    top_level: effects.CodeUsage


# One that has been dropped stays here until it is imported again, as variables may still hold it.
known: dict[str, UserModule] = {}
# Stands for the imports of a module that has no source, such as a compiled one.
UNREADABLE = "compiled code"
_IMPORTS = (ast.Import, ast.ImportFrom)
_CODE = ("_module", "_class", "_function", "_text", "_memo", "_name")
_BY_NAME = frozenset(("getattr", "globals", "vars", "eval", "exec", "import_module"))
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
            known[name] = UserModule(files, *contents(resource, members.get("__package__")))
            # Removes new bytecode, as Python checks it only by the source's size and whole second.
            with contextlib.suppress(OSError, KeyError, TypeError):
                if os.stat(members["__cached__"]).st_mtime >= _began:
                    os.remove(members["__cached__"])
    for name in new & known.keys():
        known[name].files.update(files_of(_reached({name})))
    return new


def contents(resource: str, package: str | None) -> tuple[set[str], list[Any], effects.CodeUsage]:
    """A module's imports, definitions and top-level statements."""
    try:
        source = b"".join(file_hashes.blocks_of(file_hashes.path_of(resource)))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
        nodes = list(ast.walk(tree))
        imports = set(_imported(nodes, package))
    except (OSError, SyntaxError, ValueError, RecursionError, ImportError):
        return {UNREADABLE}, [], effects.CodeUsage()
    run = [one for one in tree.body if "__main__" not in ast.dump(getattr(one, "test", ast.Pass()))]
    top_level = effects.Effects(one for one in run if not isinstance(one, _IMPORTS)).usage
    return imports, [node for node in nodes if isinstance(node, names.DEFINITIONS)], top_level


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
    if not (known and (libraries or imports)):
        return set()
    wanted = libraries | {name.partition(".")[0] for name in imports}
    return _reached(name for name in known if name.partition(".")[0] in wanted)


def files_of(modules: Iterable[str]) -> Hashes:
    return {file: digest for name in sorted(modules) for file, digest in known[name].files.items()}


def top_level_of(modules: Iterable[str]) -> effects.CodeUsage:
    return effects.CodeUsage(known[name].top_level for name in modules)


def effects_of(
    modules: Collection[str], caller: effects.CodeUsage
) -> tuple[function_effects.FunctionEffects, set[str]]:
    """The effects of the definitions that `caller` can reach by any word, and their libraries."""
    left = [definition for name in modules for definition in known[name].definitions]
    decorated = {one.name for one in left if one.decorator_list and _is_registered(one)}
    found = function_effects.FunctionEffects()
    # What a module's top level names may be in a table of functions.
    words, loaded = decorated, top_level_of(modules)
    while True:
        for usage in (caller, loaded, found.usage):
            words = words | usage.names | usage.members
        homes, real_names = _globals_named(modules, words)
        words |= real_names
        named = [one for one in left if one.name in words or not words.isdisjoint(_BY_NAME)]
        if not named:
            break
        left = [one for one in left if one not in named]
        found = function_effects.FunctionEffects([found, *map(_effects_of, named)])
    found.usage.members |= real_names
    return found, homes | set(found.imports) | set(modules)


def _is_registered(definition: Any) -> bool:
    """Whether a decorator may have given the function to other code."""
    return not all(
        names.PLAIN_DECORATORS.search(ast.dump(one)) for one in definition.decorator_list
    )


def _globals_named(modules: Iterable[str], words: set[str]) -> tuple[set[str], set[str]]:
    """Where the modules' globals with these names come from, and what they are called there."""
    homes, real_names = set(), set()
    for name in modules:
        if name not in sys.modules or UNREADABLE in known[name].imports:
            homes |= known[name].imports
            continue
        members = vars(sys.modules[name])
        for value in (members[word] for word in words & members.keys()):
            if type_kinds.classify(type(value))[0] in _CODE:
                found = fingerprint_of(value)
                homes |= found.libraries
                real_names |= found.members
            else:
                homes.add(type(value).__module__)
                real_names.add(type(value).__name__)
    return homes, real_names


def holder_of(value: Any) -> str | None:
    """Returns the name of a user module that has this value as a global, if any."""
    loaded = ((name, vars(sys.modules[name])) for name in known if name in sys.modules)
    return next((n for n, its in loaded if any(one is value for one in its.values())), None)


def outdated() -> list[str]:
    def has_changed(files: Hashes) -> bool:
        return any(file_hashes.hash_of(resource) != digest for resource, digest in files.items())

    return [name for name, one in known.items() if name in _seen and has_changed(one.files)]


def drop_outdated() -> list[str]:
    for name in (dropped := outdated()):
        _seen.discard(name)
        module = sys.modules.pop(name, None)
        package, _, last = name.rpartition(".")
        if package in sys.modules and vars(sys.modules[package]).get(last) is module:
            vars(sys.modules[package]).pop(last, None)
        importlib.invalidate_caches()
    return dropped
