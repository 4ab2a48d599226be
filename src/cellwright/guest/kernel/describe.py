"""Short descriptions of live values: frames, figures and variables."""

from __future__ import annotations

import contextlib
import datetime
import inspect
import itertools
import math
import numbers
import reprlib
import sys
import warnings
from collections import Counter
from typing import Any

_WHOLE_ROWS, _WHOLE_COLUMNS, _VALUE_CHARACTERS = 40, 14, 60
_shell: Any = None


def install(shell: Any) -> None:
    global _shell
    _shell = shell
    # Otherwise `name?` goes to a pager that nobody sees.
    shell.display_page = True
    shell.init_hooks()
    format_value = shell.display_formatter.format

    def format_with_summary(value: Any, *args: Any, **kwargs: Any) -> Any:
        data, metadata = format_value(value, *args, **kwargs)
        # A description is optional, and must never break the user's display.
        with contextlib.suppress(Exception):
            if data and (summary := _summary(value)):
                metadata = {**metadata, "cellwright": summary}
        return data, metadata

    shell.display_formatter.format = format_with_summary


def _is(value: Any, module: str, name: str) -> bool:
    """Tests a value's type without importing `module`. If that is not loaded, it cannot match."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _summary(value: Any) -> str | None:
    if _is(value, "pandas", "DataFrame"):
        return f"DataFrame {len(value):,} × {value.shape[1]:,}; {_dtypes(value)}\n{_table(value)}"
    if _is(value, "pandas", "Series"):
        frame = value.to_frame("value" if value.name is None else value.name)
        return f"Series of {len(value):,}; {value.dtype}\n{_table(frame)}"
    if _is(value, "matplotlib.figure", "Figure"):
        return _figure(value)
    return None


def _dtypes(frame: Any) -> str:
    if frame.shape[1] <= _WHOLE_COLUMNS:
        return ", ".join(f"{_value(name)} {dtype}" for name, dtype in frame.dtypes.items())
    counts = Counter(map(str, frame.dtypes))
    return ", ".join(f"{number} {dtype}" for dtype, number in counts.most_common())


def _shown(length: int, whole: int, first: int, last: int) -> list[int | None]:
    if length <= whole:
        return list(range(length))
    return [*range(first), None, *range(length - last, length)]


def _table(frame: Any) -> str:
    rows = _shown(len(frame), _WHOLE_ROWS, 5, 5)
    columns = _shown(frame.shape[1], _WHOLE_COLUMNS, 6, 2)
    index_name = "/".join(_value(name) for name in frame.index.names if name is not None)
    names = ["…" if column is None else _value(frame.columns[column]) for column in columns]
    lines = [" | ".join([index_name, *names]).strip()]
    for row in rows:
        if row is None:
            lines.append(f"… {len(frame) - 10:,} more rows")
            continue
        values = ["…" if column is None else _value(frame.iat[row, column]) for column in columns]
        lines.append(" | ".join([_value(frame.index[row]), *values]))
    if None in columns:
        lines.append(f"({frame.shape[1] - 8:,} more columns; select them by name to see them)")
    return "\n".join(lines)


def _value(value: Any) -> str:
    if isinstance(value, tuple):
        text = "/".join(map(_value, value))
    elif isinstance(value, numbers.Real) and not isinstance(value, numbers.Rational):
        number = float(value)
        text = repr(round(number, 2)) if 1e4 <= abs(number) < 1e15 else f"{number:.6g}"
    elif isinstance(value, datetime.datetime):
        text = str(value).removesuffix(" 00:00:00")
    else:
        text = str(value)
    text = text[: _VALUE_CHARACTERS + 1].replace("\n", "\\n").replace("|", "\\|")
    return text if len(text) <= _VALUE_CHARACTERS else text[: _VALUE_CHARACTERS - 1] + "…"


def _figure(figure: Any) -> str:
    plots = [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]
    parts = [f'"{text.get_text()}"' for text in figure.texts[:1]]
    parts += [_axes(axes) for axes in plots[:4]]
    if len(plots) > 4:
        parts.append(f"{len(plots) - 4} more plots")
    return "; ".join(parts)


def _axes(axes: Any) -> str:
    title = axes.get_title() or axes.get_title("left")
    parts = [f'"{title}"'] if title else []
    drawn = {
        "line": axes.lines,
        "bar or shape": axes.patches,
        "point set or area": axes.collections,
        "image": axes.images,
    }
    parts += [f"{len(items)} × {name}" for name, items in drawn.items() if len(items)]
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        parts.append(" ".join(filter(None, [f"{name}:", axis.get_label_text(), _span(axis)])))
    if legend := axes.get_legend():
        parts.append("legend: " + "/".join(text.get_text() for text in legend.get_texts()[:8]))
    return ", ".join(parts)


def _span(axis: Any) -> str:
    """What an axis covers. Its ticks may cover much less, so they are called ticks."""
    low, high = sorted(axis.get_view_interval())
    formatter = type(axis.get_major_formatter())
    if formatter.__name__.startswith(("Scalar", "Log")):
        return f"{low:.4g} to {high:.4g}"
    if formatter.__name__ == "TimeSeries_DateFormatter" and hasattr(axis.axes, "freq"):
        period, ends = sys.modules["pandas"].Period, (math.ceil(low), math.floor(high))
        with warnings.catch_warnings():
            # pandas warns of periods in business days, though it plots with them.
            warnings.simplefilter("ignore")
            return " to ".join(str(period(ordinal=end, freq=axis.axes.freq)) for end in ends)
    if formatter.__module__ == "matplotlib.dates":
        moment, form = sys.modules["matplotlib.dates"].num2date, "%F" if high - low > 2 else "%F %T"
        zone = getattr(axis.get_major_locator(), "tz", None)
        return " to ".join(moment(end, zone).strftime(form) for end in (low, high))
    ticks = zip(axis.get_majorticklocs(), axis.get_majorticklabels())
    labels = [label.get_text() for at, label in ticks if low <= at <= high and label.get_text()]
    return f"ticks {labels[0]} to {labels[-1]}" if labels else ""


def variable(dotted_name: str) -> dict[str, Any]:
    name, *attributes = dotted_name.split(".")
    try:
        value = _shell.user_ns[name]
        for attribute in attributes:
            value = getattr(value, attribute)
    except (KeyError, AttributeError):
        names = [key for key in _shell.user_ns if key not in _shell.user_ns_hidden]
        return {"names": [key for key in names if not key.startswith("_")][:200]}
    return {"summary": _variable(value)}


def _variable(value: Any) -> str:
    kind = type(value).__name__
    if _is(value, "pandas", "DataFrame"):
        corner = value.iloc[:, :200]
        missing = [f"{_value(name)} {n:,}" for name, n in corner.isna().sum().items() if n]
        lines = [str(_summary(value)), "missing: " + (", ".join(missing) or "none")]
        if value.shape[1] > _WHOLE_COLUMNS:
            lines.append("columns: " + ", ".join(map(_value, corner.columns)))
        if value.shape[1] > 200:
            lines.append("(the last two lines cover the first 200 columns)")
        return "\n".join(lines)
    if summary := _summary(value):
        return summary
    if inspect.isfunction(value):
        return f"function {value.__name__}{inspect.signature(value)}\n{inspect.getdoc(value) or ''}"
    if _is(value, "numpy", "ndarray") or _is(value, "torch", "Tensor"):
        kind += f" {tuple(value.shape)} {value.dtype}"
    elif isinstance(value, (str, bytes, list, tuple, set, frozenset, dict)):
        kind += f" of {len(value):,}"
    if isinstance(value, dict):
        value = dict(itertools.islice(value.items(), 21))
    brief = reprlib.Repr()
    brief.maxlist = brief.maxtuple = brief.maxset = brief.maxdict = 20
    brief.maxstring, brief.maxother, brief.maxlevel = 500, 2000, 3
    return f"{kind}\n{brief.repr(value)}"
