"""Finds cells that use today's date, which two runs on one day would not expose."""

import ast
import re
import time
from collections.abc import Iterable
from contextlib import suppress

from cellwright.core.publishing.compare.duration_masks import parsed
from cellwright.notebook.cell import Cell

_READS_THE_CLOCK = re.compile(
    r"""\.(?:today|now|utcnow|localtime|gmtime)\(|\btime\.strftime\(|\(["'](?:today|now)["']"""
    r"|^\s*!date\b",
    re.M,
)
_FORMAT = re.compile(r"%[YymdHbB](?:[ ,./:_T-]{0,2}%[YymdHMbB])+")
# Another year, month, day of the month and day of the week.
DAYS_LATER = 400
_MOST_MINUTES = 1500
_ZONES = (time.localtime, time.gmtime)


def reads_the_clock(cell: Cell) -> bool:
    return bool(_READS_THE_CLOCK.search(cell.source))


def uses_the_date(cells: Iterable[Cell]) -> bool:
    """Whether the cells use the clock for more than timing, which subtracts two readings."""
    names: set[str] = set()

    def is_reading(node: ast.AST) -> bool:
        match node:
            case ast.Name(name, ast.Load()):
                return name in names
            case ast.Call(ast.Attribute(_, "now" | "today" | "utcnow")):
                return True
            case ast.Call(_, [ast.Constant("now" | "today"), *_]):
                return True
        return False

    for cell in cells:
        if not (names or reads_the_clock(cell)):
            continue
        try:
            nodes = list(ast.walk(parsed(cell)))
        except (SyntaxError, ValueError, RecursionError):
            return True
        harmless: list[ast.AST] = []
        for node in nodes:
            match node:
                case ast.Assign([ast.Name(name)], value) if is_reading(value):
                    names.add(name)
                    harmless.append(value)
        for node in nodes:
            match node:
                case ast.BinOp(left, ast.Sub(), right) if is_reading(left) and is_reading(right):
                    harmless += [left, right]
        if any(is_reading(node) and node not in harmless for node in nodes):
            return True
    return False


def readings(cells: Iterable[Cell], start: float, end: float) -> re.Pattern[str]:
    """Matches the run's own time, in ISO form or in a format that a reader of the clock names."""
    sources = [cell.source for cell in cells if reads_the_clock(cell)]
    formats = {"%Y-%m-%d", *(found for source in sources for found in _FORMAT.findall(source))}
    moments = [*range(int(start), int(end), 60)[:_MOST_MINUTES], end]
    texts = set()
    for form in formats:
        with suppress(ValueError):
            texts |= {time.strftime(form, zone(m)) for m in moments for zone in _ZONES}
    # A date that is a literal in the code did not come from the clock.
    texts = {text for text in texts if not any(text in source for source in sources)}
    return re.compile(rf"(?<![\d.])(?:{'|'.join(map(re.escape, texts)) or '(?!)'})(?!\d)")
