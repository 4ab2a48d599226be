"""Presumes changes to state that cannot be read, unless a cell's calls are known to make none."""

from __future__ import annotations

import contextlib
import re
import sys
import types
from collections.abc import Iterator
from typing import Any

from cellwright.guest.analysis import known_libraries, repeatability
from cellwright.guest.dataflow import kernel_state, user_modules
from cellwright.guest.dataflow.libraries import library_state, snapshots
from cellwright.guest.dataflow.libraries.library_state import state_resource
from cellwright.guest.dataflow.libraries.settings import CUDNN_FLAGS, SEEN_SETTERS
from cellwright.guest.dataflow.reach import Reach, reading_methods

_SETTER = re.compile(
    r"(set_|set[A-Z]|(un)?register|enable|disable)\w*|use|umask|setdefaulttimeout|addfont"
)
_SETTING_UP = re.compile(rf"{_SETTER.pattern}|(config|init|install|listen|login|setup)\w*")
# What settings.py reads.
_SEEN = re.compile(
    r"\.(options|rcParams|environ|defaults|Config|style|root)\b|templates\.default|sys\.path"
    rf"|\bcudnn\.({'|'.join(CUDNN_FLAGS)})$"
)
_QUERYING = re.compile(r"execute|cursor|connect|close|text|sql|df|fetch\w*|read_sql\w*")
_TAKES_SQL = frozenset(("sql", "query", "execute", "executemany", "from_query"))
# What changes no database, of all that DuckDB's connections offer.
_CONNECTION_READS = re.compile(r"fetch\w*|(read|from|to)_\w+|df|pl|arrow|table|view|values")
_RELATION_CHANGES = re.compile(r"create(_view)?|to_table|to_view|insert(_into)?|update")


def setters(reach: Reach) -> Iterator[tuple[str, str]]:
    """Each known library and name that the cell calls or assigns, out of sight of settings.py."""
    calls = (line.partition("(")[0] for line in reach.usage.calls.splitlines() if "(" in line)
    for call in set(calls):
        last = call.rpartition(".")[2]
        if last == call and type(function := _root(call, reach)) is types.FunctionType:
            last = function.__name__
        is_setter = _SETTER.fullmatch(last) and not (last in SEEN_SETTERS or _SEEN.search(call))
        if is_setter and (library := _library_at(call, reach)):
            yield library, call
    for target in reach.usage.assigned:
        # patches.py sees the attributes of classes and plain modules. Those of torch.backends
        # pass theirs on to compiled code.
        owner = _value_at(target, reach) if target.count(".") else None
        is_patch = not target.endswith("[]") and (
            isinstance(owner, type) or type(owner) is type(sys)
        )
        if not (is_patch or _SEEN.search(target)) and (library := _library_at(target, reach)):
            yield library, target.removesuffix("[]")


def set_up(reach: Reach) -> set[str]:
    """The libraries that the cell assigns to, or calls by such a name as `login` or `set_…`."""
    named = [first for first, last in _calls(reach) if _SETTING_UP.fullmatch(last)]
    roots = (_root(name, reach) for name in (*named, *reach.usage.patched))
    homes = (
        getattr(one, "__name__" if type(one) is type(sys) else "__module__", "") for one in roots
    )
    return known_libraries.libraries_in(map(str, homes))


def _root(name: str, reach: Reach) -> Any:
    modules = (vars(sys.modules[one]) for one in sorted(reach.modules) if one in sys.modules)
    first = name.partition(".")[0].removesuffix("[]")
    return next((its[first] for its in (kernel_state.namespace, *modules) if first in its), None)


def _value_at(name: str, reach: Reach) -> Any:
    """The owner of a dotted name's last part, as far as modules lead."""
    value = _root(name, reach)
    for part in name.split(".")[1:-1]:
        value = vars(value).get(part) if isinstance(value, type(sys)) else None
    return value


def _library_at(name: str, reach: Reach) -> str | None:
    """The known library, if the name starts at its module or is one of its functions."""
    root = _root(name, reach)
    if isinstance(root, type(sys)):
        home = root.__name__
    else:
        home = str(getattr(root, "__module__", "")) if name.isidentifier() else ""
    for library in known_libraries.libraries_in([home]) - reach.own - {"duckdb"}:
        is_known = known_libraries.has_known_state(library)
        if "?" not in name and (is_known or known_libraries.has_stateless_extensions(library)):
            return library
    return None


def _calls(reach: Reach) -> set[tuple[str, str]]:
    """The first and last word of each call."""
    names = (line.partition("(")[0] for line in reach.usage.calls.splitlines() if "(" in line)
    return {(name.partition(".")[0], name.rpartition(".")[2]) for name in names}


def only_queries(reach: Reach) -> bool:
    """Whether the cell only reads a database, by SQL that it gives to calls made for that."""
    calls = {last for _, last in _calls(reach)}
    own = {one.name for name in reach.modules for one in user_modules.known[name].definitions}
    others = reach.usage.methods - own - reading_methods()
    is_plain = all(map(_QUERYING.fullmatch, others)) and any(map(_QUERYING.fullmatch, calls))
    return is_plain and repeatability.only_selects(reach.usage.texts)


def only_reads_a_database(reach: Reach) -> bool:
    """The same, or whether it only fetches the rows of an earlier query."""
    others = reach.usage.methods - reading_methods()
    is_fetching = bool(others) and all(name.startswith("fetch") for name in others)
    return (is_fetching and not reach.usage.may_edit) or only_queries(reach)


def presumed(reach: Reach) -> set[str]:
    """The resources of the states that the cell may have changed unseen."""
    if not reach.usage.has_calls:
        return set()
    found, is_query = set(), only_queries(reach)
    for resource, snapshot in library_state.snapshots.items():
        library, module = resource.split(":")[1:3]
        if module in user_modules.known:
            is_compiled = user_modules.UNREADABLE in user_modules.known[module].imports
            words = reach.usage.names | reach.usage.members
            if module in reach.modules and (
                is_compiled or (snapshot.opaque & words and not is_query)
            ):
                found.add(resource)
        elif library in reach.libraries and not is_query and _has_unseen_state(library, snapshot):
            found.add(resource)
    if "duckdb" in reach.libraries and _may_change_duckdb(reach):
        found.add(state_resource("duckdb"))
    is_seeded = kernel_state.version_of("setting:polars:set_random_seed:").hash
    if is_seeded and "polars" in reach.libraries and reach.varies_by == repeatability.CHANCE:
        found.add(state_resource("polars"))
    if reach.has_unknown_magic:
        found.add(state_resource("magics"))
    return found


def _has_unseen_state(library: str, snapshot: snapshots.Snapshot) -> bool:
    if known_libraries.has_stateless_extensions(library):
        return False
    files = (str(vars(module).get("__file__")) for module in snapshots.modules_of(library).values())
    return bool(snapshot.opaque) or any(file.endswith((".so", ".pyd")) for file in files)


def _may_change_duckdb(reach: Reach) -> bool:
    """Whether a call may change the database that DuckDB keeps for callers with no connection."""
    if (duckdb := sys.modules.get("duckdb")) is None:
        return False
    offered = set(dir(duckdb.DuckDBPyConnection)) | {"set_default_connection"}
    for first, last in _calls(reach):
        if last in _TAKES_SQL:
            is_change = not repeatability.only_selects(reach.usage.texts)
        else:
            is_change = last in offered and not _CONNECTION_READS.fullmatch(last)
            is_change |= bool(_RELATION_CHANGES.fullmatch(last))
        if is_change and not _is_apart(kernel_state.namespace.get(first, duckdb), duckdb):
            return True
    return reach.sees_all


def _is_apart(value: Any, duckdb: Any) -> bool:
    """Whether a call on this value goes elsewhere than to the default connection."""
    if isinstance(value, duckdb.DuckDBPyConnection):
        with contextlib.suppress(duckdb.Error):
            default = duckdb.default_connection
            return value is not (default() if callable(default) else default)
        return True
    home = value.__name__ if isinstance(value, type(sys)) else type(value).__module__
    is_known = all(map(known_libraries.has_known_state, known_libraries.libraries_in([home])))
    return is_known and home not in ("duckdb", "_duckdb", "__main__") and not callable(value)
