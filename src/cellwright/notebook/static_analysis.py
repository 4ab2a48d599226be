"""Predicts what a cell reads and writes from its source, until it has run and has a trace."""

import ast
from dataclasses import dataclass
from functools import lru_cache

from cellwright import limits
from cellwright.guest.analysis import magics, random_state
from cellwright.guest.analysis.effects import Effects, only_shows
from cellwright.guest.analysis.names import Names, globals_of
from cellwright.guest.resources import has_history

_CACHED = 512


@dataclass(frozen=True)
class Prediction:
    """The names that a source reads, binds and changes, and its use of random state."""

    reads: frozenset[str] = frozenset()
    binds: frozenset[str] = frozenset()
    edits: frozenset[str] = frozenset()
    seeds: bool = False
    may_draw: bool = False
    reads_history: bool = False


@dataclass(frozen=True)
class Slice:
    """The statements that decide one variable that a cell writes."""

    code: tuple[str, ...]
    loads: frozenset[str]
    # With calls, the value may also depend on files, random state, settings and functions' globals.
    has_calls: bool


@dataclass(frozen=True)
class _Statement:
    code: str
    loads: set[str]
    touches: set[str]
    has_calls: bool


def _parsed(source: str) -> list[ast.stmt]:
    return magics.parse(source, magics.without_ipython) or []


def predict(source: str) -> Prediction:
    return _predict(source) if len(source) <= magics.MOST_CHARACTERS else Prediction()


def forget_sources() -> None:
    """Empties the caches, which hold each source that has been looked at."""
    for cached in (_predict, _statements, slice_of):
        cached.cache_clear()


@lru_cache(limits.CELLS)
def _predict(source: str) -> Prediction:
    body = _parsed(source)
    try:
        names, effects = Names(body), Effects(body)
    except RecursionError:
        return Prediction()
    return Prediction(
        frozenset(names.reads | names.late_reads | (names.may_bind - names.binds)),
        frozenset(names.may_bind),
        frozenset(effects.with_sources(effects.edits) - names.may_bind),
        "seed(" in effects.calls,
        bool(random_state.DRAWS.search(effects.calls)),
        has_history(names.reads),
    )


@lru_cache(_CACHED)
def _statements(source: str) -> list[_Statement]:
    body = [node for node in _parsed(source) if not only_shows(node)]
    whole, statements = Effects(body), []
    defined = {node.name: globals_of(node) for node in body if hasattr(node, "name")}
    for node in body:
        names = Names([node], lambda name: defined.get(name, (set(), set())))
        effects = Effects([node])
        touches = names.may_bind | whole.with_sources(effects.edits | effects.handed)
        reaches_out = bool(effects.calls or effects.imports)
        statements.append(_Statement(ast.dump(node), names.loaded, touches, reaches_out))
    return statements


@lru_cache(8 * _CACHED)
def slice_of(source: str, name: str | None, with_all_calls: bool) -> Slice | None:
    """Returns the statements behind `name`, or with None all but displays. None if unknown."""
    try:
        statements = _statements(source)
    except RecursionError:
        return None
    wanted, loads, code, has_calls = {name}, set[str](), [], False
    for one in reversed(statements):
        has_side_effects = with_all_calls and has_calls and one.has_calls
        if name is None or has_side_effects or not wanted.isdisjoint(one.touches):
            code.append(one.code)
            wanted |= one.loads
            loads |= one.loads
            has_calls |= one.has_calls
    return Slice(tuple(code), frozenset(loads), has_calls) if code else None
