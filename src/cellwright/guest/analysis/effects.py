"""Guesses from code's text what it does, such as change values in place or read the clock.

Values that can be compared are compared. This decides only where they cannot, and guesses at
code that has not run yet.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from typing import Any

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LEAVES = (ast.Name, ast.Constant, ast.Load, ast.Store)
_MUTATORS = re.compile(
    r"append\w*|extend\w*|insert|pop\w*|remove|clear|sort|reverse|update|add|discard|setdefault"
    r"|fit\w*|partial_fit|fill|put|resize|step|backward|zero_grad|train|eval|load_state_dict"
    r"|write(lines|rows?)?|close|__setitem__|[a-z]\w*_"
)
_FIRST_ARGUMENT_MUTATORS = re.compile(
    r"shuffle|fill_diagonal|put\w*|copyto|place|at|heap\w+|insort\w*|setattr|delattr|next|\w+[a-z]_"
)
_LOOKING = re.compile(
    r"print|display|len|repr|str|type|isinstance|round|int|float|format|abs|sorted|head|tail|info"
    r"|describe|mean|median|std|min|max|sum|count|nunique|unique|value_counts|isna|isnull|corr"
    r"|keys|values|items|copy|predict\w*|score|\w+_score|transform|summary|to_string|tolist|join"
    r"|get\w*|is_?\w+|plot|hist|scatter|bar|barh|show|title|[xy]label|legend|tight_layout|figure"
)
# Calls that only read their arguments, but change the figure that they draw on.
_DRAWING = re.compile(r"plot|hist|scatter|barh?|legend|tight_layout|title|[xy]label|figure")
_SAVING = re.compile(r"(?!to_sql)(to|write)_\w+|save\w*|dump\w*")
_HANDING_OUT = re.compile(
    r"get|setdefault|values|items|reshape|view|ravel|to_numpy|parameters|asarray|sorted|reversed"
    r"|list|tuple|filter|zip|enumerate|next|iter|min|max|sample|choices?|copy|pop"
)
_SETTERS = re.compile(
    r"set|set_\w+|use|rc|reset_\w+|filterwarnings|simplefilter|basicConfig|chdir|seterr|putenv"
)
_OF_CONTAINERS = ("append", "insert", "extend", "update", "setdefault", "pop", "remove")
_URL = re.compile(r"\w+://")
_READERS = re.compile(r"read|load|open|Dataset|scan|parse|sql")
_UNCACHEABLE = {
    "the clock": r"(^|time\.)time\(|time\.strftime|\b(time_ns|perf_counter\w*|monotonic\w*|now"
    r"|process_time|utcnow|today|localtime|gmtime|ctime|default_timer)\(",
    "unseeded randomness": r"\b(uuid[14]|urandom|SystemRandom|token_\w+)\(|^secrets\."
    r"|\b(default_rng|RandomState|Random|SeedSequence|PCG64|seed)\(\)",
    "input": r"^input\(|\bgetpass\(|userdata\.get\(",
    "the hardware": r"\b(is_available|device_count|cpu_count|list_physical_devices|devices)\(",
    "a magic": r"^__magic__\(",
    "a subprocess": r"^__shell__\(",
    "the network": r"^://",
}
_REFLECTION = re.compile(
    r"^(globals|locals|vars|dir)\(\)|^(eval|exec)\(…|^%(run|store|who|reset)", re.M
)


def dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "?"


def _last(node: ast.Call) -> str:
    return dotted(node.func).rpartition(".")[2]


def roots(node: ast.AST | None) -> set[str]:
    """The names whose values an expression may give, whole or in part."""
    if isinstance(node, ast.Name):
        return {node.id}
    if isinstance(node, (ast.Attribute, ast.Subscript, ast.Starred)):
        return roots(node.value)
    parts: list[ast.AST] = []
    if isinstance(node, ast.Call) and _HANDING_OUT.fullmatch(_last(node)):
        is_method = isinstance(node.func, ast.Attribute) and _last(node) != "copy"
        parts = [node.func, *node.args] if is_method else [*node.args]
    elif isinstance(node, (ast.List, ast.Tuple)):
        parts = [*node.elts]
    elif isinstance(node, (ast.ListComp, ast.DictComp)):
        parts = [generator.iter for generator in node.generators]
    return set().union(*map(roots, parts))


def looks_names_up(calls: str) -> bool:
    return bool(_REFLECTION.search(calls))


def uncacheable_reason_in(calls: str) -> str | None:
    """Names what could make a second run differ. `calls` has one call on each line."""
    return next((what for what, sign in _UNCACHEABLE.items() if re.search(sign, calls, re.M)), None)


class Effects:
    """What some statements seem to change, import, set and call."""

    def __init__(self, body: Iterable[ast.AST]) -> None:
        """Scans `body`, but not the functions and classes that it defines at top level."""
        # Names that seem to be changed in place.
        self.edits: set[str] = set()
        # Given to code that may change them.
        self.handed: set[str] = set()
        # Drawn on, if they are figures or axes.
        self.drawn: set[str] = set()
        # The names that each name's value was taken out of.
        self.taken_from: dict[str, set[str]] = {}
        self.imports: list[str] = []
        self.stars: list[str] = []
        # Possible changes to a module's settings: the root name, the target and the whole node.
        self.settings: list[tuple[str, str, ast.AST]] = []
        self.only_looks = True
        self._calls: list[str] = []
        pending: list[Any] = [top for top in body if not isinstance(top, _DEFINITIONS)]
        # This is on every cell's path, and ast.walk takes several times as long.
        for node in pending:
            if type(node) is list:
                pending += node
            elif isinstance(node, ast.AST) and type(node) not in _LEAVES:
                self._note(node)
                pending += [getattr(node, field, None) for field in node._fields]
        self.calls = "\n".join(self._calls)

    def with_sources(self, names: set[str]) -> set[str]:
        found, pending = set(names), list(names)
        while pending:
            pending += (new := self.taken_from.get(pending.pop(), set()) - found)
            found |= new
        return found

    def _note(self, node: ast.AST) -> None:
        if isinstance(node, ast.Call):
            self._note_call(node)
        elif isinstance(node, ast.Assign):
            self._note_assignment(node, node.targets, node.value)
        elif isinstance(node, (ast.For, ast.comprehension)):
            self._note_assignment(node.iter, [node.target], node.iter)
        elif isinstance(node, ast.AugAssign):
            self.edits |= roots(node.target)
        elif isinstance(node, ast.Delete):
            self._note_assignment(node, node.targets, None)
        elif isinstance(node, ast.Import):
            self.imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            self.imports.append(node.module)
            self.stars += [node.module] if node.names[0].name == "*" else []

    def _note_assignment(
        self, statement: ast.AST, targets: list[ast.expr], value: ast.expr | None
    ) -> None:
        for target in targets:
            if isinstance(target, (ast.Tuple, ast.List)):
                self._note_assignment(statement, target.elts, value)
            elif isinstance(target, ast.Name):
                self.taken_from.setdefault(target.id, set()).update(roots(value))
            else:
                self.edits |= (changed := roots(target))
                self.settings += [(root, ast.unparse(target), statement) for root in changed]

    def _note_call(self, call: ast.Call) -> None:
        name, last = dotted(call.func), _last(call)
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        first = given[0] if given else ast.Constant(None)
        text = first.value if isinstance(first, ast.Constant) else ...
        self._calls.append(name + ("()" if text is None else "(…)" if text is ... else "(text)"))
        text = text if isinstance(text, str) else ""
        receivers = roots(call.func) if isinstance(call.func, ast.Attribute) else set()
        options = {keyword.arg: keyword.value for keyword in call.keywords}
        is_in_place = getattr(options.get("inplace"), "value", "inplace" in options)
        if is_in_place or _MUTATORS.fullmatch(last):
            self.edits |= receivers
        if _FIRST_ARGUMENT_MUTATORS.fullmatch(last) and not name.startswith("__"):
            self.edits |= roots(first)
        self.edits |= roots(options.get("out"))
        if _DRAWING.fullmatch(last):
            self.drawn |= receivers | roots(options.get("ax"))
        if is_in_place or not _LOOKING.fullmatch(last):
            self.only_looks = False
            if not _SAVING.fullmatch(last):
                self.handed |= receivers.union(*map(roots, given))
        if name == "__setting__":
            magic, *rest = re.split(r"[\s=]+", text)
            is_keyed = magic in ("%env", "%set_env", "%config")
            self.settings.append(("", f"{magic}({rest[0]})" if is_keyed else magic, call))
        elif _SETTERS.fullmatch(last) or (last in _OF_CONTAINERS and name.count(".") > 1):
            target = f"{name}({text})" if last != "chdir" else "%cd"
            self.settings += [(root, target, call) for root in receivers]
            if isinstance(call.func, ast.Name) and "seed" not in name:
                self.settings.append((name, target, call))
        if name in ("__shell__", "__magic__"):
            self._calls.append(text[:10])
        elif _URL.match(text) and _READERS.search(last):
            self._calls.append("://")


def only_shows(statement: ast.stmt, counts_drawing: bool = False) -> bool:
    if not isinstance(statement, ast.Expr):
        return False
    seen = Effects([statement])
    return seen.only_looks and not (counts_drawing and seen.drawn)
