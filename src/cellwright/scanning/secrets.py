"""Finds secrets in text and files of any size, a piece at a time."""

import base64
import codecs
import itertools
import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO
from urllib.parse import quote

import zstandard

from cellwright.limits import MB
from cellwright.scanning import archives
from cellwright.scanning.secret_rules import RULES, looks_random

HELD = "a password or token that Cellwright holds"
_PIECE = 256 * 1024
# Some patterns take quadratic time, so none ever sees more than this much around a cue.
_BEFORE, _AFTER = 200, 1200
_OVERLAP = 4096
_MOST_MATCHES = 20
# Any shorter run of characters occurs by chance.
_DISTINCTIVE_LENGTH = 8
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_TOKEN_LIKE = re.compile(r"[A-Za-z0-9+/_-]{16,}")
_CUES = {cue: cue.encode() for rule in RULES for cue in rule.cues}
# An .xlsx in a .tar.gz takes three.
_MOST_LAYERS = 3
# For each layer, so that an inner archive cannot keep the files beside it from being read.
_MOST_UNPACKED_BYTES = 1000 * MB
_DAMAGE = (*archives.DAMAGE, zstandard.ZstdError)


@dataclass(frozen=True)
class SecretMatch:
    """One secret, and the line where it was found. In a binary file the line is 0."""

    kind: str
    line: int
    value: str = field(repr=False)


def _spellings(secret: str) -> set[str]:
    encoded = base64.b64encode(secret.encode(errors="replace")).decode()
    # Its last characters depend on what follows the secret.
    encodings = {encoded.rstrip("=")[:-1]} if len(secret) >= _DISTINCTIVE_LENGTH else set()
    escaped = {repr(secret)[1:-1], json.dumps(secret)[1:-1], quote(secret, "", errors="replace")}
    return {secret, *escaped, *encodings}


def _lines_near(text: str, lowered: bytes, cue: bytes) -> Iterator[tuple[int, int]]:
    at = lowered.find(cue)
    while at >= 0:
        earliest = max(at - _BEFORE, 0)
        start = max(text.rfind("\n", earliest, at) + 1, earliest)
        end = text.find("\n", at, at + _AFTER)
        yield start, end if end >= 0 else at + _AFTER
        at = lowered.find(cue, end if end >= 0 else at + _AFTER // 2)


class _Unpacker:
    """Reads one file and the archives in it, within the limits."""

    def __init__(self) -> None:
        self._bytes_left = [_MOST_UNPACKED_BYTES] * _MOST_LAYERS

    def contents(self, file: IO[bytes], layer: int = 0) -> Iterator[Iterator[bytes]]:
        """The pieces of each member, as far as they can be read, then those of the file itself."""
        for open_member in self._members(file) if layer < _MOST_LAYERS else ():
            rest = self._pieces(open_member, layer)
            head = next(rest, b"")
            pieces = itertools.chain([head], rest)
            if not archives.format_of(head):
                yield pieces
                continue
            # An archive is read twice, and not every member can be rewound.
            with tempfile.TemporaryFile() as copy:
                copy.writelines(pieces)
                yield from self.contents(copy, layer + 1)
        file.seek(0)
        yield iter(lambda: file.read(_PIECE), b"")

    def _members(self, file: IO[bytes]) -> Iterator[Callable[[], IO[bytes]]]:
        file.seek(0)
        if kind := archives.format_of(file.read(_PIECE)):
            file.seek(0)
            with suppress(*_DAMAGE):
                yield from archives.members(file, kind)

    def _pieces(self, open_member: Callable[[], IO[bytes]], layer: int) -> Iterator[bytes]:
        with suppress(*_DAMAGE):
            member = open_member()
            while self._bytes_left[layer] > 0 and (piece := member.read(_PIECE)):
                self._bytes_left[layer] -= len(piece)
                yield piece


class SecretScanner:
    """Finds secrets by pattern and by `known` value, and remembers them for `scrub`."""

    def __init__(self, known: Iterable[str]) -> None:
        self._known = {spelling for secret in known if secret for spelling in _spellings(secret)}
        self._overlap = max(_OVERLAP, 2 * max(map(len, self._known), default=0))
        self._found: set[str] = set()

    def text(self, text: str, is_code: bool = False) -> list[SecretMatch]:
        return self._scan((text[at : at + _PIECE] for at in range(0, len(text), _PIECE)), is_code)

    def file(self, path: Path) -> list[SecretMatch]:
        with path.open("rb") as file:
            for pieces in _Unpacker().contents(file):
                if matches := self._content(pieces):
                    return matches
        return []

    def _content(self, pieces: Iterator[bytes]) -> list[SecretMatch]:
        head = next(pieces, b"")
        whole = itertools.chain([head], pieces)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return self._scan(codecs.iterdecode(whole, "utf-16", "replace"))
        if b"\0" in head[:8192]:
            return self._known_in_binary(whole)
        return self._scan(codecs.iterdecode(whole, "utf-8-sig", "replace"))

    def _known_in_binary(self, pieces: Iterable[bytes]) -> list[SecretMatch]:
        wanted = [s.encode(errors="replace") for s in self._known if len(s) >= _DISTINCTIVE_LENGTH]
        data = b""
        for piece in pieces if wanted else ():
            data = data[-self._overlap :] + piece
            if found := next((secret for secret in wanted if secret in data), None):
                return [SecretMatch(HELD, 0, found.decode())]
        return []

    def _scan(self, pieces: Iterable[str], is_code: bool = False) -> list[SecretMatch]:
        by_line: dict[int, SecretMatch] = {}
        text, first_line, start = "", 1, 0
        remaining = iter(pieces)
        piece = next(remaining, None)
        while piece is not None and len(by_line) < _MOST_MATCHES:
            text, piece = _COLOUR.sub("", text + piece), next(remaining, None)
            # What begins near the end is judged with the next piece, where it is whole.
            stop = len(text) if piece is None else max(len(text) - self._overlap, start)
            for number, (kind, at, value) in enumerate(self._matches(text, is_code, start, stop)):
                if number == _MOST_MATCHES:
                    break
                line = first_line + text.count("\n", 0, at)
                by_line.setdefault(line, SecretMatch(kind, line, value))
                self._found.add(value)
            kept = max(stop - _BEFORE, 0)
            first_line += text.count("\n", 0, kept)
            text, start = text[kept:], stop - kept
        return [by_line[line] for line in sorted(by_line)]

    def _matches(
        self, text: str, is_code: bool, start: int, stop: int
    ) -> Iterator[tuple[str, int, str]]:
        for secret in self._known:
            if secret in text:
                pattern = re.escape(secret)
                if len(secret) < _DISTINCTIVE_LENGTH:
                    pattern = rf"(?<![\w.]){pattern}(?!\.?\w)"
                places = (match.start() for match in re.finditer(pattern, text))
                yield from ((HELD, at, secret) for at in places if start <= at < stop)
        # One byte for each character, so that positions agree.
        lowered = text.encode("ascii", "replace").lower()
        present = {name: cue for name, cue in _CUES.items() if cue in lowered}
        for rule in RULES:
            cues = (present[name] for name in rule.cues if name in present)
            for span in {span for cue in cues for span in _lines_near(text, lowered, cue)}:
                for match in (m for p in rule.patterns for m in p.finditer(text, *span)):
                    if start <= match.start() < stop and (value := rule.extract(match, is_code)):
                        yield rule.kind, match.start(), value

    def scrub(self, text: str) -> str:
        """The text without any secret, or any long part of one that was cut short or wrapped."""
        self.text(text)
        text = _COLOUR.sub("", text)
        if self._found:
            # The body of a private key, say, of which only the first line was matched.
            text = _TOKEN_LIKE.sub(lambda m: "[secret]" if looks_random(m[0]) else m[0], text)
        hidden = bytearray(len(text))
        for secret in self._found | self._known:
            length = min(len(secret), _DISTINCTIVE_LENGTH)
            for part in {secret[at : at + length] for at in range(len(secret) - length + 1)}:
                at = text.find(part)
                while at >= 0:
                    hidden[at : at + length] = b"\1" * length
                    at = text.find(part, at + 1)
        runs = re.finditer(rb"\0+|\x01+", hidden)
        return "".join("[secret]" if run[0][0] else text[run.start() : run.end()] for run in runs)
