"""Finds the encoding of a file's text, and decodes it."""

import codecs

from cellwright.errors import Refusal
from cellwright.text import shorten

UTF_8 = "utf_8"
# In order of preference. Left free, the library takes a short Latin-1 file for Urdu.
_CANDIDATES = {UTF_8: "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252"}
# For messages.
DETECTED = " or ".join(", ".join(_CANDIDATES.values()).rsplit(", ", 1))


def detect(sample: bytes) -> str | None:
    """The first candidate that can decode it, however the text looks and whatever it declares."""
    from charset_normalizer import from_bytes

    found = from_bytes(
        sample, cp_isolation=[*_CANDIDATES], threshold=1e9, preemptive_behaviour=False
    )
    possible = {name for match in found for name in match.could_be_from_charset}
    return next((name for name in _CANDIDATES if name in possible), None)


def checked(encoding: str) -> str:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise Refusal(
            "invalid_input",
            f"{shorten(encoding, 40)!r} is no text encoding. Name one such as shift_jis or cp1251.",
        ) from None
    return encoding


def keeping_byte_order(encoding: str, content: bytes) -> str:
    """The codec that gives the same bytes back. Python's `utf_16` would write its own order."""
    if codecs.lookup(encoding).name != "utf-16":
        return encoding
    return "utf_16_be" if content.startswith(codecs.BOM_UTF16_BE) else "utf_16_le"


def name_of(encoding: str) -> str:
    return _CANDIDATES.get(encoding, encoding)


class TextDecoder:
    """Decodes a file's chunks. The first that is not plain ASCII decides the encoding."""

    def __init__(self, size: int, encoding: str | None) -> None:
        self._unread, self.encoding = size, encoding
        self._decoder: codecs.IncrementalDecoder | None = None

    def decode(self, chunk: bytes, is_last: bool) -> str:
        """Raises UnicodeError if it is not text."""
        self._unread -= len(chunk)
        if not self._decoder:
            if chunk.isascii() and not self.encoding:
                return chunk.decode()
            self.encoding = self.encoding or detect(self._whole_part_of(chunk))
            if not self.encoding:
                raise UnicodeError
            codec = keeping_byte_order(self.encoding, chunk)
            self._decoder = codecs.getincrementaldecoder(codec)("replace")
            return self._decoder.decode(chunk, is_last).removeprefix("\ufeff")
        return self._decoder.decode(chunk, is_last)

    def _whole_part_of(self, chunk: bytes) -> bytes:
        """A chunk may end within a character, which would rule its encoding out."""
        ends = range(len(chunk) & ~1, 0, -2) if self._unread > 0 else ()
        return chunk[: next((end for end in ends if chunk[end - 1] < 0x80), len(chunk))]


def decoded(content: bytes, is_whole: bool = True) -> str:
    """A file, or its start. Bytes in no known encoding become replacement signs."""
    try:
        return TextDecoder(len(content) + (not is_whole), None).decode(content, is_whole)
    except UnicodeError:
        return content.decode("utf-8-sig", "replace")
