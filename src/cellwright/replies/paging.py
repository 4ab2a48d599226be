"""One page of a text that arrives in pieces and may be of any length."""

import re

import regex

from cellwright.errors import Refusal
from cellwright.replies.truncation import BODY_BYTES
from cellwright.text import byte_length, shorten

# A longer line counts as several, so that every part of it can be reached by an offset.
LINE_CHARACTERS = 1000
_LINE = re.compile(rf"[^\n]{{1,{LINE_CHARACTERS}}}\n?|\n")
_PAGE_BYTES = BODY_BYTES - 400
_MATCH_SECONDS = 2
_LONGEST_PATTERN = 20_000
_PATTERN_PART = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\[])*\]|\{([\d\s]+)|.", re.DOTALL)


def _is_too_large(pattern: str) -> bool:
    """Whether a pattern is too long with its repeats expanded: `a{10000000}` compiles to GBs."""
    if len(pattern) > _LONGEST_PATTERN:
        return True
    group_starts, length, last = list[int](), 0, 0
    for part in _PATTERN_PART.finditer(pattern):
        if part[0] == "(":
            group_starts.append(length)
        elif part[0] == ")" and group_starts:
            last = length - group_starts.pop()
        elif part[1] or part[0] == "+":
            length += last * int("".join((part[1] or "").split())[:18] or 1)
        else:
            length, last = length + 1, 1
    return length > _LONGEST_PATTERN


def compile_pattern(pattern: str) -> regex.Pattern[str]:
    if _is_too_large(pattern):
        raise Refusal(
            "too_large",
            f"A pattern may have {_LONGEST_PATTERN:,} characters, with its repeats written out. "
            "Search for a part of it.",
        )
    try:
        return regex.compile(pattern, regex.MULTILINE, cache_pattern=False)
    except (regex.error, RecursionError, ValueError) as error:
        raise Refusal(
            "invalid_input",
            f"{shorten(pattern, 80)!r} is not a regular expression ({error}). "
            "Put a backslash before signs such as ( and [.",
        ) from None


class Pager:
    """Keeps one page of lines, from `offset` on. With a pattern: matching lines, numbered."""

    def __init__(
        self, offset: int = 0, limit: int | None = None, pattern: str | None = None
    ) -> None:
        self._offset = offset
        self._limit = limit
        self._pattern = compile_pattern(pattern) if pattern else None
        self._room = _PAGE_BYTES
        self._unfinished = ""
        self._label = ""
        self.lines: list[str] = []
        self.position = 0
        self.full = False

    def start_source(self, label: str) -> None:
        """Number lines afresh, under a label such as a file's name."""
        self.end_line()
        if not self.full:
            self._label, self.position = label, 0

    def feed(self, text: str) -> None:
        if self.full:
            return
        text = self._unfinished + text
        if self._pattern and not self._search(text):
            self._pass_over(text)
            return
        lines = _LINE.findall(text)
        self._unfinished = lines.pop() if lines and not lines[-1].endswith("\n") else ""
        self._take(lines)

    def _pass_over(self, text: str) -> None:
        """Counts the lines, which is many times as quick as splitting them."""
        start = 0
        self.position += text.count("\n")
        while len(text) - start > LINE_CHARACTERS:
            if (end := text.rfind("\n", start, start + LINE_CHARACTERS + 1)) >= 0:
                start = end + 1
            else:
                start, self.position = start + LINE_CHARACTERS, self.position + 1
        self._unfinished = text[max(text.rfind("\n") + 1, start) :]

    def may_match(self, text: str) -> bool:
        """Whether feeding this as a whole source could add a line."""
        return not self._pattern or bool(self._search(text if text[-1:] == "\n" else f"{text}\n"))

    def end_line(self) -> None:
        if self._unfinished:
            self.feed("\n")

    def _take(self, lines: list[str]) -> None:
        skipped = min(max(self._offset - self.position, 0), len(lines))
        self.position += skipped
        for index in range(skipped, len(lines)):
            line = lines[index]
            if self._pattern:
                # A match may run over the place where a long line was split.
                following = lines[index + 1] if index + 1 < len(lines) else self._unfinished
                match = self._search(line[:-1] if line.endswith("\n") else line + following)
                if not match or match.start() >= len(line):
                    self.position += 1
                    continue
                line = f"{self._label}{self.position + 1}: {_around(match)}\n"
            self._room -= byte_length(line)
            if self._room < 0 or len(self.lines) == self._limit:
                self.full = True
                return
            self.lines.append(line)
            self.position += 1

    def _search(self, text: str) -> regex.Match[str] | None:
        assert self._pattern
        try:
            return self._pattern.search(text, timeout=_MATCH_SECONDS, concurrent=True)
        except TimeoutError:
            raise Refusal("invalid_input", "That pattern is too slow. Simplify it.") from None

    def page(self, next_step: str = "") -> str:
        self.end_line()
        text = "".join(self.lines).removesuffix("\n")
        if self.full:
            return f"{text}\n[More follows; {next_step or f'pass offset={self.position} for it'}.]"
        if self.lines:
            return text
        if self._pattern:
            return "No line matches."
        return f"Nothing there: it ends at line {self.position:,}." if self._offset else "(empty)"


def _around(match: regex.Match[str]) -> str:
    start = max(match.start() - 100, 0)
    return ("…" if start else "") + shorten(match.string[start:].rstrip("\n"), 240)
