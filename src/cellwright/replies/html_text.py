"""The text of an HTML output, with tables as rows."""

import re
from html.parser import HTMLParser

_LINE_BREAKS = {"br", "p", "div", "tr", "li", "table", "pre", "h1", "h2", "h3", "h4", "h5", "h6"}
_UNSEEN = {"script", "style"}
_MOST_CHARACTERS = 1_000_000


class _TextCollector(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._unseen = False
        self._row_started = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._unseen = tag in _UNSEEN
        if tag in _LINE_BREAKS:
            self.parts.append("\n")
            self._row_started &= tag != "tr"
        elif tag in ("td", "th"):
            self.parts.append(" | " if self._row_started else "")
            self._row_started = True

    def handle_endtag(self, tag: str) -> None:
        self._unseen = False
        if tag in _LINE_BREAKS:
            self.parts.append("\n")

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self.parts.append(re.sub(r"\s+", " ", data))


def html_text(html: str) -> str:
    collector = _TextCollector()
    collector.feed(html[:_MOST_CHARACTERS])
    collector.close()
    lines = [" ".join(line.split()) for line in "".join(collector.parts).split("\n")]
    if len(html) > _MOST_CHARACTERS:
        lines.append("[the rest of this HTML is only in the notebook's file]")
    return "\n".join(filter(None, lines))
