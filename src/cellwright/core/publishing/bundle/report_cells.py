"""A notebook's cells and files as parts of a page. Only formatting survives of their markup."""

import base64
import csv
import html
import io
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, Literal

import nh3
from markdown_it import MarkdownIt
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.python import PythonLexer

from cellwright.core.publishing.result import GateFile
from cellwright.limits import KB, MB
from cellwright.notebook.terminal import plain
from cellwright.text import shorten

_PAGE_CHARACTERS = 40 * MB
_HIGHLIGHTED_CHARACTERS = 500 * KB
_TEXT_CHARACTERS = 20 * KB
_MARKUP_CHARACTERS = 300 * KB
_IMAGE_BYTES = 5 * MB
_ROWS, _COLUMNS = 8, 12
_IMAGE_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".svg": "image/svg+xml",
}
_TAGS = {
    *("p", "br", "hr", "div", "span", "pre", "code", "blockquote", "ul", "ol", "li", "a", "img"),
    *("b", "strong", "i", "em", "s", "sub", "sup", "small", "h1", "h2", "h3", "h4", "h5", "h6"),
    *("table", "caption", "thead", "tbody", "tfoot", "tr", "th", "td", "dl", "dt", "dd"),
}
_SPANS = {"colspan", "rowspan"}
_ATTRIBUTES = {"*": set(), "a": {"href"}, "img": {"src", "alt"}, "th": _SPANS, "td": _SPANS}
_ADDRESSES = {"href": re.compile(r"https?://"), "src": re.compile(r"data:image/")}
_ELSEWHERE = "The rest is in notebook.ipynb."


@dataclass(frozen=True)
class ReportPart:
    """One block of the report. The page escapes `content`, unless it is `markup`."""

    kind: Literal["text", "stderr", "note", "image", "markup", "rows"]
    content: Any


def _attribute(tag: str, name: str, value: str) -> str | None:
    return value if name not in _ADDRESSES or _ADDRESSES[name].match(value) else None


def _formatting_of(markup: str) -> str:
    cleaned = nh3.clean(
        markup,
        tags=_TAGS,
        attributes=_ATTRIBUTES,
        attribute_filter=_attribute,
        url_schemes={"http", "https", "data"},
    )
    # An image that would have to be fetched has lost its `src`.
    return re.sub(r'<img(?: alt="[^"]*")?>', "<i>[a linked image]</i>", cleaned)


def _clipped(text: str) -> str:
    if len(text) <= _TEXT_CHARACTERS:
        return text
    half, cut = _TEXT_CHARACTERS // 2, len(text) - _TEXT_CHARACTERS
    return f"{text[:half]}\n… {cut:,} characters left out. {_ELSEWHERE} …\n{text[-half:]}"


def _address(media_type: str, encoded: str) -> str:
    return f"data:{media_type};base64,{re.sub(r'[^A-Za-z0-9+/=]', '', encoded)}"


def _image(data: Mapping[str, Any]) -> str | None:
    """An output's image as a data URL. SVG too is shown as an image, in which no script runs."""
    for media_type in _IMAGE_TYPES.values():
        lines = data.get(media_type)
        content = "".join(map(str, lines)) if isinstance(lines, list) else str(lines or "")
        if 0 < len(content) <= _IMAGE_BYTES:
            if media_type == "image/svg+xml":
                content = base64.b64encode(content.encode(errors="replace")).decode()
            return _address(media_type, content)
    return None


class CellRenderer:
    """Renders the cells and files of one report, and keeps it small enough for a browser."""

    def __init__(self) -> None:
        self._characters_left = _PAGE_CHARACTERS
        self._highlighting = _HIGHLIGHTED_CHARACTERS
        self._markdown = MarkdownIt("commonmark", {"html": False}).enable(
            ["table", "strikethrough"]
        )

    def _within_limit(self, parts: Iterator[ReportPart]) -> list[ReportPart]:
        kept: list[ReportPart] = []
        for part in parts:
            if self._characters_left <= 0:
                return [*kept, ReportPart("note", f"This report is full. {_ELSEWHERE}")]
            self._characters_left -= len(str(part.content)) + 100
            kept.append(part)
        return kept

    def source(self, cell: Mapping[str, Any]) -> list[ReportPart]:
        return self._within_limit(self._source(cell))

    def outputs(self, cell: Mapping[str, Any]) -> list[ReportPart]:
        return self._within_limit(p for o in cell.get("outputs", []) for p in self._output(o))

    def preview(self, file: GateFile) -> list[ReportPart]:
        return self._within_limit(_preview(file))

    def _source(self, cell: Mapping[str, Any]) -> Iterator[ReportPart]:
        source = _clipped("".join(cell["source"]))
        if cell["cell_type"] == "markdown":
            yield self._prose(source, cell.get("attachments", {}))
        elif cell["cell_type"] == "code" and self._highlighting > 0:
            self._highlighting -= len(source)
            coloured = highlight(source, PythonLexer(), HtmlFormatter(nowrap=True))
            yield ReportPart("markup", f"<pre>{coloured}</pre>")
        else:
            yield ReportPart("text", source)

    def _prose(self, source: str, attachments: object) -> ReportPart:
        named = attachments.items() if isinstance(attachments, dict) else ()
        unused = {name: data for name, data in named if isinstance(data, dict)}

        def attached(match: re.Match[str]) -> str:
            return f'src="{_image(unused.pop(html.unescape(match[1]), {})) or ""}"'

        markup = re.sub(r'src="attachment:([^"]*)"', attached, self._markdown.render(source))
        return ReportPart("markup", _formatting_of(markup))

    def _output(self, output: Mapping[str, Any]) -> Iterator[ReportPart]:
        if output["output_type"] == "stream":
            text = plain(_clipped("".join(output["text"]))).rstrip()
            yield ReportPart("stderr" if output["name"] == "stderr" else "text", text)
        elif output["output_type"] == "error":
            yield ReportPart("stderr", plain(_clipped(f"{output['ename']}: {output['evalue']}")))
        else:
            yield from self._display(output["data"])

    def _display(self, data: Mapping[str, Any]) -> Iterator[ReportPart]:
        markup = "".join(data.get("text/html", ""))
        # What a script draws, or styles lay out, says more as plain text.
        is_static = len(markup) <= _MARKUP_CHARACTERS and "sk-estimator" not in markup
        formatted = _formatting_of(markup) if is_static else ""
        if address := _image(data):
            yield ReportPart("image", address)
        elif "<img" in formatted or nh3.clean(formatted, tags=set()).strip():
            yield ReportPart("markup", formatted)
        elif "text/markdown" in data:
            yield self._prose(_clipped("".join(data["text/markdown"])), {})
        else:
            if text := "".join(data.get("text/latex") or data.get("text/plain", "")):
                yield ReportPart("text", plain(_clipped(text)))
            if data.keys() - {"text/plain", "text/latex"}:
                yield ReportPart("note", "Open notebook.ipynb to see this output in full.")


def _preview(file: GateFile) -> Iterator[ReportPart]:
    suffix = PurePosixPath(file.path).suffix.lower()
    if suffix in _IMAGE_TYPES and file.size <= _IMAGE_BYTES:
        encoded = base64.b64encode(file.content.read_bytes()).decode()
        yield ReportPart("image", _address(_IMAGE_TYPES[suffix], encoded))
    elif suffix in (".csv", ".tsv", ".json", ".txt", ".md", ".yaml", ".yml"):
        with file.content.open(encoding="utf-8-sig", errors="replace") as opened:
            head = opened.read(_TEXT_CHARACTERS)
        if suffix in (".csv", ".tsv"):
            reader = csv.reader(io.StringIO(head), delimiter="," if suffix == ".csv" else "\t")
            rows = list(itertools.islice(reader, _ROWS + 2))
            is_cut = len(rows) > _ROWS + 1 or any(len(row) > _COLUMNS for row in rows)
            yield ReportPart(
                "rows", [[shorten(v, 60) for v in r[:_COLUMNS]] for r in rows[: _ROWS + 1]]
            )
        else:
            shown = "\n".join(head.splitlines()[: 2 * _ROWS])[: 2 * KB]
            is_cut = len(shown) < len(head.rstrip())
            yield ReportPart("text", plain(shown))
        if is_cut or len(head) == _TEXT_CHARACTERS:
            yield ReportPart("note", "This is the start of the file.")
