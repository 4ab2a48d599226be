"""Lets cells read a later date, which shows whether their results depend on the day.

Only calls in the cells' own code are changed. The machine's clock, and so every stopwatch, timeout
and file's time, stays as it is.
"""

import ast
import datetime
import sys
from typing import Any

_READERS = ("now", "today", "utcnow")
_SHIFTED = f"__import__('sys').modules[{__name__!r}].shifted"
_days = 0


class _Rewriter(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        words = [getattr(node.func, "attr", None)]
        words += [first.value for first in node.args[:1] if isinstance(first, ast.Constant)]
        if not any(word in _READERS for word in words):
            return node
        wrapped = ast.Call(ast.parse(_SHIFTED, mode="eval").body, [node], [])
        for part in (wrapped, *ast.walk(wrapped.func)):
            ast.copy_location(part, node)
        return wrapped


def begin(days: str) -> None:
    global _days
    _days = int(days)
    sys.modules["IPython"].get_ipython().ast_transformers.append(_Rewriter())


def shifted(value: Any) -> Any:
    """Moves a date forward only if it is the present, since any method may be called `now`."""
    if isinstance(value, datetime.date) and _is_present(value):
        return value + datetime.timedelta(days=_days)
    if type(value).__name__ == "datetime64" and _is_present(value):
        return value + sys.modules["numpy"].timedelta64(_days, "D")
    return value


def _is_present(value: Any) -> bool:
    # Another time zone's date is at most a day away.
    near = (datetime.date.today() + datetime.timedelta(days=n) for n in (-1, 0, 1))
    return str(value)[:10] in map(str, near)
