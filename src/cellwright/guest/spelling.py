"""Works out the path that an expression spells, without running any of the user's code."""

from __future__ import annotations

import ast
import os
from typing import Any

_DEEPEST = 8
_LONGEST = 1025
_JOINERS = ("Path", "join", "str")


def path_in(
    node: ast.AST, assigned: dict[str, ast.expr], namespace: dict[str, Any], depth: int = 0
) -> str | None:
    """`assigned` has what the cell itself is about to bind names to."""

    def joined(parts: list[Any], as_folders: bool) -> str | None:
        texts: list[Any] = []
        for part in parts:
            if (text := path_in(part, assigned, namespace, depth + 1)) is None:
                return None
            texts.append(text)
        return (os.path.join("", *texts) if as_folders else "".join(texts))[:_LONGEST]

    if depth > _DEEPEST:
        return None
    if isinstance(node, ast.Constant):
        return _text(node.value)
    if isinstance(node, ast.Name):
        others = {name: value for name, value in assigned.items() if name != node.id}
        own = node.id in assigned and path_in(assigned[node.id], others, namespace, depth + 1)
        return own or _text(namespace.get(node.id))
    if isinstance(node, ast.JoinedStr):
        return joined(node.values, as_folders=False)
    if isinstance(node, ast.FormattedValue) and not node.format_spec:
        return joined([node.value], as_folders=False)
    if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Div)):
        return joined([node.left, node.right], isinstance(node.op, ast.Div))
    if isinstance(node, ast.Call):
        called = getattr(node.func, "attr", getattr(node.func, "id", ""))
        return joined(node.args, as_folders=True) if called in _JOINERS else None
    return None


def _text(value: Any) -> str | None:
    is_short_number = type(value) is int and value.bit_length() < 64
    is_spelled = is_short_number or type(value) is str or type(value).__name__ == "PosixPath"
    return str(value)[:_LONGEST] if is_spelled else None
