"""The table of a run's variants."""

import json
from typing import Any

from cellwright import limits
from cellwright.store.records import Run
from cellwright.store.variants import Variant, variants_of
from cellwright.text import duration, printable, shorten

_VALUE_CHARACTERS = 60
_ROWS_BYTES = limits.REPLY_BYTES // 2


def rounded(metric: float) -> str:
    # Whole digits are never rounded away.
    return f"{metric:.1f}" if 1e5 <= abs(metric) < 1e15 else f"{metric:.6g}"


def _shown(value: Any, is_rounded: bool) -> str:
    if is_rounded and isinstance(value, float):
        return rounded(value)
    return shorten(printable(json.dumps(value, ensure_ascii=False)), _VALUE_CHARACTERS)


def _outcome(variant: Variant) -> str:
    return variant.error or variant.status


def variants_table(run: Run, shown: set[int]) -> str:
    """A row for each variant or, while the run goes on, for those that it adds to `shown`."""
    variants, metrics = variants_of(run), run.request["wanted"]["metrics"]
    names = list(dict.fromkeys(name for variant in variants for name in variant.parameters))
    rows = [["#", *names, *metrics, "time"]]
    for number, variant in enumerate(variants, 1):
        if variant.is_pending or (number in shown and not run.finished):
            continue
        shown.add(number)
        given = variant.parameters
        row = [str(number), *(_shown(given[n], False) if n in given else "default" for n in names)]
        if variant.status == "ok":
            row += [_shown(variant.metrics[name], True) for name in metrics]
            rows.append([*row, duration(variant.seconds)])
        else:
            rows.append([*row, _outcome(variant)])
    has_run = rows[1:] and any(variant.has_ended for variant in variants)
    return "\n".join(" | ".join(row) for row in rows) if has_run else ""


def rows_within_a_reply(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """If they are too large, each leaves out its longest values and counts them in `left_out`."""
    if len(json.dumps(rows)) <= _ROWS_BYTES:
        return rows
    return [_within(row, _ROWS_BYTES // len(rows)) for row in rows]


def _within(row: dict[str, Any], room: int) -> dict[str, Any]:
    kept = {**row, "parameters": dict(row["parameters"]), "metrics": dict(row["metrics"])}
    parts = ((part, *item) for part in ("parameters", "metrics") for item in row[part].items())
    lengths = sorted((len(json.dumps({name: value})), part, name) for part, name, value in parts)
    excess = len(json.dumps(row)) - room
    while excess > 0 and lengths:
        length, part, name = lengths.pop()
        del kept[part][name]
        kept["left_out"], excess = kept.get("left_out", 0) + 1, excess - length
    return kept


def variant_title(number: int, variant: Variant) -> str:
    """A heading for a variant's outputs, with its metrics in full."""
    values = (variant.parameters | variant.metrics).items()
    listed = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in values)
    outcome = "" if variant.status == "ok" else f" ({_outcome(variant)})"
    return printable(f"variant {number}: {shorten(listed, 2000)}{outcome}")


def how_to_read_variants(run: Run) -> str:
    return f'read_notebook(run="{run.id}") has all variants'
