"""Guesses from code's text what it does, such as change values in place.

Values that can be compared are compared. This decides only where they cannot, and guesses at
code that has not run yet.
"""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterable
from typing import Any

from cellwright.guest.analysis.names import DEFINITIONS, imported_name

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
    r"|is_?\w+|plot|hist|scatter|bar|barh|show|title|[xy]label|legend|tight_layout|figure"
)
# Calls of known libraries that leave arrays, frames and containers as they are.
_READING = re.compile(
    r"groupby|agg|aggregate|merge|concat|query|assign|sort_values|sort_index|drop|dropna|fillna"
    r"|drop_duplicates|rename|astype|reset_index|set_index|pivot|pivot_table|melt|stack|unstack"
    r"|resample|rolling|shift|diff|sample|isin|between|contains|nlargest|nsmallest|quantile|size"
    r"|any|all|memory_usage|select|filter|with_columns|group_by|col|alias|lazy|collect|get|range"
    r"|zip|enumerate|list|set|dict|tuple|DataFrame|Series|array|reshape|train_test_split|sleep"
    r"|json_normalize|from_(records|dicts?|pylist)|Counter|createDataFrame"
)
_PLAIN_NAMES = re.compile(
    "|".join([*dir(builtins), "display", "train_test_split", "Counter", r"\w+_score"])
)
_IN_PLACE_OPTIONS = re.compile(r"out|copy\w*|in_?place|overwrite\w*|None")
# Built-in functions that call into no library, beyond showing its objects.
_BUILTINS = re.compile(r"^(print|display|len|repr|str|type|isinstance|range|round)\(.*\n?", re.M)
# Calls that only read their arguments, but change the figure that they draw on.
_DRAWING = re.compile(r"plot|hist|scatter|barh?|legend|tight_layout|title|[xy]label|figure")
_SAVING = re.compile(r"(?!to_sql)(to|write)_\w+|save\w*|dump\w*")
_HANDING_OUT = re.compile(
    r"get|setdefault|values|items|reshape|view|ravel|to_numpy|parameters|asarray|sorted|reversed"
    r"|list|tuple|filter|zip|enumerate|next|iter|min|max|sample|choices?|copy|pop"
)
_KEYED_MAGICS = ("%config", "%load_ext")
_STEM = re.compile(r"[^\W\d]\w*$")
_URL = re.compile(r"\w+://")
_READERS = re.compile(r"read|load|open|Dataset|scan|parse|sql")
_REFLECTION = re.compile(
    r"^(globals|locals|vars|dir)\(\)|^(eval|exec)\(…|^%(run|store|who|reset)", re.M
)


def dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "?"


def _last(node: ast.Call) -> str:
    return dotted(node.func).rpartition(".")[2]


def _number(node: ast.AST | None) -> int | None:
    return node.value if isinstance(node, ast.Constant) and type(node.value) is int else None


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


class CodeUsage:
    """The words in some code, or in all of `others`, which tell what it can ask of a library."""

    def __init__(self, others: Iterable[CodeUsage] = ()) -> None:
        # One call on each line.
        self.calls = ""
        self.names: set[str] = set()
        # Attributes, and names that are imported from a module.
        self.members: set[str] = set()
        self.texts: set[str] = set()
        # The ends of texts that a placeholder follows, as in f"from sales_{year}".
        self.stems: set[str] = set()
        # The seed of each `sample` and `shuffle`: a number, a variable's name, or None.
        self.seeds: set[Any] = set()
        # The modules that it imports by a call.
        self.modules: set[str] = set()
        # The names whose attributes it sets.
        self.patched: set[str] = set()
        # The dotted names that it assigns to, with "[]" if to an item.
        self.assigned: set[str] = set()
        # It assigns to a part of a value, or makes a call that is not known to only read.
        self.may_edit = False
        # The methods and functions that it calls on objects, and that may be known by library.
        self.methods: set[str] = set()
        for other in others:
            self.add(other)

    def add(self, other: CodeUsage) -> None:
        self.calls += f"\n{other.calls}" if other.calls else ""
        self.may_edit |= other.may_edit
        for field, items in vars(self).items():
            if isinstance(items, (set, dict)):
                items.update(getattr(other, field))

    @property
    def has_calls(self) -> bool:
        return bool(_BUILTINS.sub("", self.calls).strip())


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
        # The module behind each name that an import binds.
        self.imported_as: dict[str, str] = {}
        # Given to a call that is not known to leave an array, a frame or a container as it is.
        self.exposed: set[str] = set()
        # The magics that set something up, each with its call.
        self.settings: dict[str, ast.AST] = {}
        self.only_looks = True
        self.usage = usage = CodeUsage()
        self._calls: list[str] = []
        pending: list[Any] = [top for top in body if not isinstance(top, DEFINITIONS)]
        # This is on every cell's path, and ast.walk takes several times as long.
        for node in pending:
            if (kind := type(node)) is list:
                pending += node
            elif kind is ast.Name:
                usage.names.add(node.id)
            elif kind is ast.Constant:
                if type(node.value) is str:
                    usage.texts.add(node.value)
            elif isinstance(node, ast.AST) and node._fields:
                self._note(node)
                pending += [getattr(node, field, None) for field in node._fields]
        self.calls = usage.calls = "\n".join(self._calls)
        usage.may_edit |= bool(self.edits)

    def with_sources(self, names: set[str]) -> set[str]:
        found, pending = set(names), list(names)
        while pending:
            pending += (new := self.taken_from.get(pending.pop(), set()) - found)
            found |= new
        return found

    def _note(self, node: ast.AST) -> None:
        if isinstance(node, ast.Call):
            self._note_call(node)
        elif isinstance(node, ast.Attribute):
            self.usage.members.add(node.attr)
            if not isinstance(node.ctx, ast.Load):
                self.usage.patched |= roots(node)
        elif isinstance(node, ast.Assign):
            self._note_assignment(node.targets, node.value)
        elif isinstance(node, (ast.AnnAssign, ast.NamedExpr)):
            self._note_assignment([node.target], node.value)
        elif isinstance(node, (ast.For, ast.comprehension)):
            self._note_assignment([node.target], node.iter)
        elif isinstance(node, ast.AugAssign):
            self.edits |= roots(node.target)
            self.usage.may_edit = True
        elif isinstance(node, ast.Delete):
            self._note_assignment(node.targets, None)
        elif isinstance(node, ast.JoinedStr):
            texts = (str(one.value) for one in node.values[:-1] if isinstance(one, ast.Constant))
            self.usage.stems.update(m[0] for text in texts if (m := _STEM.search(text[-80:])))
        elif isinstance(node, ast.Import):
            self.imports += [alias.name for alias in node.names]
            self.imported_as.update({imported_name(alias): alias.name for alias in node.names})
        elif isinstance(node, ast.ImportFrom) and node.module:
            self.imports.append(node.module)
            self.imported_as.update({imported_name(alias): node.module for alias in node.names})
            self.usage.members.update(alias.name for alias in node.names)
            self.stars += [node.module] if node.names[0].name == "*" else []

    def _note_assignment(self, targets: list[ast.expr], value: ast.expr | None) -> None:
        for target in targets:
            if isinstance(target, (ast.Tuple, ast.List)):
                self._note_assignment(target.elts, value)
            elif isinstance(target, ast.Name):
                self.taken_from.setdefault(target.id, set()).update(roots(value))
            else:
                item_of = target.value if isinstance(target, ast.Subscript) else None
                self.usage.assigned.add(f"{dotted(item_of)}[]" if item_of else dotted(target))
                self.edits |= roots(target)
                self.usage.may_edit = True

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
        # A plain name says nothing of a function, unless it is a well-known one.
        is_nameless = name == last and not _PLAIN_NAMES.fullmatch(name)
        if is_in_place or is_nameless or not _LOOKING.fullmatch(last):
            self.only_looks = False
            if not _SAVING.fullmatch(last):
                self.handed |= receivers.union(*map(roots, given))
        is_reading = any(known.fullmatch(last) for known in (_LOOKING, _READING, _SAVING))
        # numpy takes a last argument for `out`, and a scaler may have been made with copy=False.
        is_reading = is_reading and not (last in ("abs", "round", "transform") and name != last)
        has_option = any(_IN_PLACE_OPTIONS.fullmatch(str(option)) for option in options)
        if is_nameless or has_option or not is_reading:
            is_fit = last in ("fit", "cross_val_score", "cross_validate") and not has_option
            self.exposed |= receivers.union(*map(roots, () if is_fit else given))
            is_method = name != last and not (has_option or name.startswith(("np.", "numpy.")))
            self.usage.methods |= {last} if is_method else set()
            self.usage.may_edit |= not is_method
        if last in ("sample", "shuffle"):
            seed = options.get("seed", options.get("random_state"))
            self.usage.seeds.add(seed.id if isinstance(seed, ast.Name) else _number(seed))
        elif last in ("__import__", "import_module"):
            self.usage.modules.add(text or "a module that it names at run time")
        elif name in ("setattr", "delattr"):
            self.usage.patched |= roots(first)
        elif name == "__setting__":
            magic, *rest = re.split(r"[\s=]+", text)
            self.settings[f"{magic} {rest[0]}" if magic in _KEYED_MAGICS else magic] = call
        if name in ("__shell__", "__magic__"):
            self._calls.append(re.split(r"\s", text)[0][:40] if name == "__magic__" else "!")
        elif _URL.match(text) and _READERS.search(last):
            self._calls.append("://")


def only_shows(statement: ast.stmt, counts_drawing: bool = False) -> bool:
    if not isinstance(statement, ast.Expr):
        return False
    seen = Effects([statement])
    return seen.only_looks and not (counts_drawing and seen.drawn)
