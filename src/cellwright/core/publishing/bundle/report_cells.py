"""A notebook's cells and files as parts of a page."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from html import escape
from pathlib import PurePosixPath
from typing import Any, Literal

from bs4 import BeautifulSoup
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.python import PythonLexer

from cellwright.core.publishing.bundle.report_html import cleaned
from cellwright.core.publishing.bundle.report_links import ReportLinks, image_in, image_of
from cellwright.core.publishing.bundle.report_markdown import markdown_to_html
from cellwright.core.publishing.bundle.report_tables import fitted_html
from cellwright.core.publishing.result import GateFile, GateResult
from cellwright.limits import KB, MB
from cellwright.notebook.chart_specs import ChartLibrary, find_chart
from cellwright.notebook.output_noise import MOST_ARTIST_BYTES, is_only_artists
from cellwright.notebook.terminal import plain
from cellwright.notebook.widgets.still_view import still_views

_PAGE_CHARACTERS = 60 * MB
_HIGHLIGHTED_CHARACTERS = 500 * KB
_TEXT_CHARACTERS = 100 * KB
_MARKUP_CHARACTERS = 2 * MB
_PREVIEW_CHARACTERS = 20 * KB
# A file of up to so many lines is shown whole. Of a longer one, the first few.
_WHOLE_LINES, _FIRST_LINES = 41, 9
_PREVIEW_COLUMNS = 30
_PREVIEWED_TEXTS = 50
_TEXT_SUFFIXES = (".csv", ".tsv", ".json", ".txt", ".md", ".yaml", ".yml")
# scikit-learn and xarray lay these out with their own styles, and say as much in plain text.
_NEEDS_STYLES = re.compile("sk-estimator|xr-wrap")
_ELSEWHERE = "The rest is in notebook.ipynb."


@dataclass(frozen=True)
class ReportPart:
    """One block of the report. The page escapes `content`, unless it is `markup`."""

    kind: Literal["text", "stderr", "note", "image", "markup", "chart"]
    content: str

    @property
    def columns(self) -> int:
        """The width of text that is set in columns, which wrapping would garble. Else 0."""
        lines = self.content.splitlines()
        is_aligned = sum("  " in line.strip() or "│" in line for line in lines) > 1
        return max(map(len, lines)) if is_aligned else 0


def _is_noise(output: Mapping[str, Any]) -> bool:
    text = "".join(output.get("data", {}).get("text/plain", ""))
    if not text or len(text) > MOST_ARTIST_BYTES:
        return False
    return is_only_artists({**output, "data": {**output["data"], "text/plain": text}})


def _head(text: str, length: int) -> str:
    """Its start, up to a line's end or else a space, since a part of a number is a wrong number."""
    start = text[:length]
    return start.rpartition("\n")[0] or start.rpartition(" ")[0]


def _clipped(text: str) -> str:
    if len(text) <= _TEXT_CHARACTERS:
        return text
    head, tail = _head(text, _TEXT_CHARACTERS // 2), _head(text[::-1], _TEXT_CHARACTERS // 2)[::-1]
    cut = len(text) - len(head) - len(tail)
    return f"{head}\n… {cut:,} characters left out. {_ELSEWHERE} …\n{tail}"


class CellRenderer:
    """Renders the cells and files of one report, and keeps it small enough for a browser."""

    def __init__(self, result: GateResult) -> None:
        self._characters_left = _PAGE_CHARACTERS
        self._highlighting = _HIGHLIGHTED_CHARACTERS
        self._texts_left = _PREVIEWED_TEXTS
        self._links = ReportLinks(result)
        # Each chart's library and JSON. A `chart` part's content is its number here.
        self.charts: list[tuple[ChartLibrary, str]] = []

    def _within_limit(self, parts: Iterator[ReportPart]) -> list[ReportPart]:
        kept: list[ReportPart] = []
        for part in parts:
            if self._characters_left <= 0:
                return [*kept, ReportPart("note", f"This report is full. {_ELSEWHERE}")]
            self._characters_left -= len(part.content) + 100
            kept.append(part)
        return kept

    def source(self, cell: Mapping[str, Any]) -> list[ReportPart]:
        return self._within_limit(self._source(cell))

    def outputs(self, cell: Mapping[str, Any]) -> list[ReportPart]:
        shown = (one for one in still_views(cell.get("outputs", [])) if not _is_noise(one))
        return self._within_limit(part for output in shown for part in self._output(output))

    def preview(self, file: GateFile) -> list[ReportPart]:
        """Nothing for an image that the prose has shown."""
        if file.path in self._links.shown:
            return []
        # Laying a table out is slow, and nobody reads the starts of a dataset's thousand parts.
        if PurePosixPath(file.path).suffix.lower() in _TEXT_SUFFIXES:
            self._texts_left -= 1
            if self._texts_left < 0:
                return []
        return self._within_limit(_preview(file))

    def _source(self, cell: Mapping[str, Any]) -> Iterator[ReportPart]:
        source = "".join(cell["source"])
        if cell["cell_type"] == "markdown":
            yield self._prose(source, cell.get("attachments"))
        elif cell["cell_type"] == "code" and self._highlighting > 0:
            self._highlighting -= len(source := _clipped(source))
            coloured = highlight(source, PythonLexer(), HtmlFormatter(nowrap=True))
            yield ReportPart("markup", f"<pre>{coloured}</pre>")
        else:
            yield ReportPart("text", _clipped(source))

    def _prose(self, source: str, attachments: object = None) -> ReportPart:
        if len(source) > _MARKUP_CHARACTERS and "data:image/" not in source:
            return ReportPart("text", _clipped(source))
        return self._markup(cleaned(markdown_to_html(source)), attachments)

    def _markup(self, tree: BeautifulSoup, attachments: object = None) -> ReportPart:
        self._links.resolve(tree, attachments if isinstance(attachments, dict) else {})
        return ReportPart("markup", fitted_html(tree))

    def _output(self, output: Mapping[str, Any]) -> Iterator[ReportPart]:
        if output["output_type"] == "stream":
            text = _clipped(plain("".join(output["text"]))).rstrip()
            yield ReportPart("stderr" if output["name"] == "stderr" else "text", text)
        elif output["output_type"] == "error":
            yield ReportPart("stderr", _clipped(plain(f"{output['ename']}: {output['evalue']}")))
        elif part := self._picture(output["data"]) or self._formatted(output["data"]):
            yield part
        else:
            data = output["data"]
            if text := "".join(data.get("text/latex") or data.get("text/plain", "")):
                yield ReportPart("text", _clipped(plain(text)))
            if data.keys() - {"text/plain", "text/latex"}:
                yield ReportPart("note", "Open notebook.ipynb to see this output in full.")

    def _picture(self, data: dict[str, Any]) -> ReportPart | None:
        if image := image_of(data):
            return ReportPart("image", image)
        with suppress(ValueError):
            if (chart := find_chart(data)) and self._characters_left > 0:
                self.charts.append((chart[0], specification := json.dumps(chart[1])))
                self._characters_left -= len(specification)
                return ReportPart("chart", str(len(self.charts) - 1))
        return None

    def _formatted(self, data: Mapping[str, Any]) -> ReportPart | None:
        markup = "".join(data.get("text/html", ""))
        if 0 < len(markup) <= _MARKUP_CHARACTERS and not _NEEDS_STYLES.search(markup):
            tree = cleaned(markup)
            if tree.find("img") or tree.get_text().strip():
                return self._markup(tree)
        if "text/markdown" in data:
            return self._prose("".join(data["text/markdown"]))
        tex = "".join(data.get("text/latex", "")).strip()
        if formula := re.fullmatch(r"\$+([^$]+)\$+|(\\begin\{[^$]+)", tex):
            content = escape(formula[1] or formula[2])
            return self._markup(cleaned(f'<div class="math">{content}</div>'))
        return self._prose(tex) if "$" in tex else None


def _preview(file: GateFile) -> Iterator[ReportPart]:
    suffix = PurePosixPath(file.path).suffix.lower()
    if image := image_in(file):
        yield ReportPart("image", image)
    elif suffix in _TEXT_SUFFIXES:
        with file.content.open(encoding="utf-8-sig", errors="replace") as opened:
            text, has_more = opened.read(_PREVIEW_CHARACTERS), bool(opened.read(1))
        if suffix in (".csv", ".tsv"):
            rows = list(csv.reader(io.StringIO(text), delimiter="," if suffix == ".csv" else "\t"))
            shown = _lines_to_show(len(rows), has_more)
            has_more |= any(len(row) > _PREVIEW_COLUMNS for row in rows)
            yield ReportPart("markup", _table([row[:_PREVIEW_COLUMNS] for row in rows[:shown]]))
        else:
            rows = [[line] for line in plain(text).splitlines()]
            shown = _lines_to_show(len(rows), has_more)
            yield ReportPart("text", "\n".join(itertools.chain(*rows[:shown])))
        if has_more or shown < len(rows):
            yield ReportPart(
                "note", "This is the start of the file." if shown else "Open the file."
            )


def _lines_to_show(read: int, has_more: bool) -> int:
    """Where the file goes on, the last line that was read may end inside a number."""
    if has_more:
        return max(min(read - 1, _FIRST_LINES), 0)
    return read if read <= _WHOLE_LINES else _FIRST_LINES


def _table(rows: list[list[str]]) -> str:
    def section(name: str, tag: str, its_rows: list[list[str]]) -> str:
        lines = ("".join(f"<{tag}>{escape(value)}</{tag}>" for value in row) for row in its_rows)
        return f"<{name}>{''.join(f'<tr>{line}</tr>' for line in lines)}</{name}>"

    sections = section("thead", "th", rows[:1]) + section("tbody", "td", rows[1:])
    return fitted_html(cleaned(f"<table>{sections}</table>"))
