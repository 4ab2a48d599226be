"""Hides known secrets, and tokens of well-known shape, before text is stored, logged or shown."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from cellwright.guest.secret_spellings import SHORTEST, spellings_of, with_passwords
from cellwright.text import encodable

SECRET_LABEL = "[secret]"
_IMAGES = ("image/png", "image/jpeg")
_ELLIPSES = ("...", "…")
# A shorter word or number also occurs inside others.
_DISTINCTIVE = 8
# So much of a token's start is masked even with no ellipsis after it.
_TELLING = 16
# So many characters before a piece of a stream are looked at with it.
_CONTEXT = 80
_LONG_TEXT = 10_000
_AFTER_HELD_TEXT = ("clear_output", "display_data", "execute_result", "error")

_BODY = r"[A-Za-z0-9_-]"
_GAP = r"(?:\s|\\+[rn])+"
# By the text that each starts with. They are shorter than the real ones, which a table may cut.
_SHAPES = {
    cue: re.compile(re.escape(cue) + rest)
    for cue, rest in {
        "gh": r"[pousr]_[A-Za-z0-9]{20,}",
        "github_pat_": r"\w{20,}",
        "glpat-": rf"{_BODY}{{20,}}(?:\.\w+)*",
        "hf_": r"(?=[a-z0-9]*[A-Z])[A-Za-z0-9]{30,}",
        "npm_": r"[A-Za-z0-9]{36,}",
        "pypi-AgE": rf"{_BODY}{{20,}}",
        "sk-": rf"(?={_BODY}{{0,60}}[A-Z])(?={_BODY}{{0,60}}\d){_BODY}{{32,}}",
        "sk_live_": r"[A-Za-z0-9]{20,}",
        "rk_live_": r"[A-Za-z0-9]{20,}",
        "xox": r"[abeoprs]-\d+-[A-Za-z0-9-]{10,}",
        "AKIA": r"(?=[A-Z]{0,15}\d)[A-Z0-9]{16}\b",
        "ASIA": r"(?=[A-Z]{0,15}[2-7])[A-Z2-7]{16}\b",
        "AIza": rf"{_BODY}{{35}}(?!{_BODY})",
        "ya29.": r"[A-Za-z0-9_.-]{20,}",
        "GOCSPX-": rf"{_BODY}{{24,}}",
        "SG.": rf"{_BODY}{{22}}\.{_BODY}{{20,}}",
        "eyJ": rf"{_BODY}{{8,500}}\.eyJ{_BODY}{{8,}}(?:\.{_BODY}+)?",
        "-----BEGIN ": (
            rf"[A-Z ]*PRIVATE KEY-----(?:{_GAP}[A-Za-z0-9+/=]{{16,}})+"
            rf"(?:(?:{_GAP}[A-Za-z0-9+/=]+)?{_GAP}-----END [A-Z ]*-----)?"
        ),
    }.items()
}
_SHORTEST_TOKEN, _LONGEST_TOKEN = 20, 8000
_TOKEN_CHARACTERS = "".join(filter(re.compile(r"[\w.-]").match, map(chr, range(128))))
_TOKEN_START = re.compile(
    "|".join(r"gh[pousr]_" if cue == "gh" else re.escape(cue) for cue in _SHAPES)
)
_UNFINISHED_KEY = re.compile(r"-----BEGIN [A-Z ]*(?:-{1,5}[\w\s+/=\\]*(?:-{1,5}[A-Z ]*-{0,4})?)?")
# A letter or digit that belongs to an escape, and so to no word.
_ESCAPE = re.compile(r"(?:\\[nrt]|%[0-9A-F]{2}|\x1b\[[0-9;]*m)\Z")

# Where a secret starts and ends in a text, and its label.
_Span = tuple[int, int, str]


def is_plain_word(text: str) -> bool:
    """Whether it may as well be a column's name, a file's or a count."""
    return len(text) < _TELLING and ((text.isalpha() and text[1:].islower()) or text.isdigit())


def _starts_a_word(text: str, at: int) -> bool:
    return not text[at - 1 : at].isalnum() or bool(_ESCAPE.search(text, max(at - 20, 0), at))


def _holds(text: str, part: str) -> bool:
    """In a flood, a search for one character is twenty times as quick, and often settles it."""
    return (len(text) < _LONG_TEXT or all(one in text for one in part[:_TELLING])) and part in text


def _places(text: str, part: str, start: int = 0) -> Iterator[int]:
    at = text.find(part, start)
    while at >= 0:
        yield at
        at = text.find(part, at + 1)


def _shared_length(whole: str, part: str) -> int:
    """For how many characters the two begin alike. `part` is not the longer."""
    if whole.startswith(part):
        return len(part)
    return next(at for at, character in enumerate(part) if character != whole[at])


class _Spelling:
    """One form of a secret. It is found whole, or cut short as tables and reprs do."""

    def __init__(self, text: str, secret: str) -> None:
        self.text = text
        self._is_word = len(text) < _DISTINCTIVE and is_plain_word(text)
        # Many URLs, connection strings and files begin and end alike, so that tells little.
        is_compound = bool(re.search(r"://|\n|=.*[ ;].*=|^\{", secret))
        least = _TELLING if is_compound else SHORTEST
        self._head, self._tail = text[:least], text[-least:]
        self._opening = text[: min(SHORTEST, len(text) // 4 + 1)]
        self._enough = text if is_compound or " " in secret else text[:_TELLING]

    def may_be_in(self, text: str, has_ellipsis: bool) -> bool:
        if has_ellipsis:
            return _holds(text, self._head) or _holds(text, self._tail)
        return _holds(text, self._enough)

    def spans(self, text: str, has_ellipsis: bool) -> Iterator[tuple[int, int]]:
        own = self.text
        for at in _places(text, self._head if has_ellipsis else self._enough):
            length = _shared_length(own, text[at : at + len(own)])
            if length >= len(self._enough):
                if not self._is_word or _stands_alone(text, at, at + length):
                    yield at, at + length
            elif length >= _DISTINCTIVE or _starts_a_word(text, at):
                # The secret's own next character may be a dot too.
                ends = range(at + length, at + max(length - 3, len(self._head) - 1), -1)
                yield from [(at, end) for end in ends if text.startswith(_ELLIPSES, end)][:1]
        for at in _places(text, self._tail) if has_ellipsis else ():
            end = at + len(self._tail)
            start = end - _shared_length(own[::-1], text[max(end - len(own), 0) : end][::-1])
            is_cut = any(text.endswith(_ELLIPSES, 0, start + dots) for dots in range(3))
            if is_cut and (end - start >= _DISTINCTIVE or not text[end : end + 1].isalnum()):
                yield start, end

    def unfinished_at(self, text: str) -> int:
        """Where the text's ending starts to spell it, or else the text's length."""
        earliest = max(len(text) - len(self.text) + 1, 0)
        if text.find(self._opening, earliest) < 0:
            return len(text)
        places = _places(text, self._opening, earliest)
        return next((at for at in places if self.text.startswith(text[at:])), len(text))


def _stands_alone(text: str, start: int, end: int) -> bool:
    """Whether it is a whole word or number. Masking some of a number's digits would falsify it."""
    is_in_number = text[start].isdigit() and (
        re.fullmatch(r"\d\.", text[max(start - 2, 0) : start]) or re.match(r"\.\d", text[end:][:2])
    )
    return _starts_a_word(text, start) and not (text[end : end + 1].isalnum() or is_in_number)


def _tokens(text: str) -> Iterator[_Span]:
    for cue, shape in _SHAPES.items() if len(text) >= _SHORTEST_TOKEN else ():
        # Any shape turns up by chance inside long base64.
        for match in shape.finditer(text) if _holds(text, cue) else ():
            if _starts_a_word(text, match.start()) and not _is_inside_base64(text, match.start()):
                yield *match.span(), SECRET_LABEL


def _is_inside_base64(text: str, at: int) -> bool:
    return at >= 80 and bool(re.fullmatch(r"[A-Za-z0-9+/]{80}|[\w-]{80}", text[at - 80 : at]))


def _unfinished_token_at(text: str) -> int:
    earliest = max(len(text) - _LONGEST_TOKEN, 0)
    key = text.rfind("-----BEGIN ", earliest)
    if key >= 0 and _UNFINISHED_KEY.fullmatch(text, key):
        return key
    last_word = earliest + len(text[earliest:].rstrip(_TOKEN_CHARACTERS))
    starts = (match.start() for match in _TOKEN_START.finditer(text, last_word))
    return next((at for at in starts if _starts_a_word(text, at)), len(text))


def _merged(spans: Iterable[_Span]) -> list[_Span]:
    merged: list[_Span] = []
    for start, end, label in sorted(spans, key=lambda span: (span[0], -span[1])):
        if merged and start < merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1]), merged[-1][2]
        else:
            merged.append((start, end, label))
    return merged


def _replaced(text: str, spans: list[_Span], start: int, stop: int) -> str:
    pieces: list[str] = []
    for begins, ends, label in spans:
        if start < ends and begins < stop:
            pieces += text[start:begins], label
            start = ends
    return encodable("".join([*pieces, text[start:stop]]))


class Redactor:
    """Replaces each secret that it or its parent knows with a label."""

    def __init__(
        self,
        secrets: Iterable[str] = (),
        label: str = "[password]",
        parent: "Redactor | None" = None,
        spares_plain_words: bool = False,
    ) -> None:
        self._own: set[str] = set()
        self._spellings: dict[str, _Spelling] = {}
        self._label, self._spares_plain_words = label, spares_plain_words
        self._lineage: list[Redactor] = [*parent._lineage, self] if parent else [self]
        self.add(*secrets)

    @property
    def secrets(self) -> set[str]:
        return {secret for redactor in self._lineage for secret in redactor._own}

    def add(self, *secrets: str) -> None:
        for secret in (secret for secret in secrets if secret not in self._own):
            for part in with_passwords(secret):
                if self._spares_plain_words and is_plain_word(part):
                    continue
                self._own.add(part)
                # A new dictionary, as another thread may be going through this one.
                new = {text: _Spelling(text, part) for text in spellings_of(part)}
                self._spellings = self._spellings | new

    def redact(self, value: Any) -> Any:
        """Text or JSON without the secrets, and with only characters that can be stored."""
        return self._redact(value, hides_tokens=False)

    def redact_output(self, value: Any) -> Any:
        """The same for what code shows, in which tokens of well-known shape are masked too."""
        return self._redact(value, hides_tokens=True)

    def _redact(self, value: Any, hides_tokens: bool, is_data: bool = False) -> Any:
        """With `is_data`, keys are the user's too, and not those of a message."""
        if isinstance(value, str):
            spans = self.spans(value, hides_tokens)
            return _replaced(value, spans, 0, len(value)) if spans else encodable(value)
        if isinstance(value, dict):
            return {
                self._redact(key, hides_tokens) if is_data else key: (
                    item
                    if key in _IMAGES
                    else self._redact(item, hides_tokens, is_data or str(key).endswith("json"))
                )
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self._redact(item, hides_tokens, is_data) for item in value]
        return value

    def spans(self, text: str, hides_tokens: bool = False) -> list[_Span]:
        """Where the secrets are, in order and without overlaps."""
        found: list[_Span] = []
        for redactor in self._lineage:
            if spellings := redactor._spellings:
                has_ellipsis = any(ellipsis in text for ellipsis in _ELLIPSES)
                for spelling in (s for s in spellings.values() if s.may_be_in(text, has_ellipsis)):
                    found += ((*at, redactor._label) for at in spelling.spans(text, has_ellipsis))
        found += _tokens(text) if hides_tokens else ()
        return found and _merged(found)

    def unfinished_at(self, text: str) -> int:
        """Where an ending starts that more text could make a secret, or else the text's length."""
        spellings = (one for redactor in self._lineage for one in redactor._spellings.values())
        return min([_unfinished_token_at(text), *(one.unfinished_at(text) for one in spellings)])


class StreamRedactor:
    """Redacts a text that comes in pieces. It holds back an ending that may begin a secret."""

    def __init__(self, redactor: Redactor, hides_tokens: bool = False) -> None:
        self._redactor, self._hides_tokens = redactor, hides_tokens
        # The end of what has been passed on, and what is held.
        self._passed = self._held = ""

    def feed(self, piece: str, is_last: bool = False) -> str:
        text, start = self._passed + self._held + piece, len(self._passed)
        spans = self._redactor.spans(text, self._hides_tokens)
        stop = len(text) if is_last else self._redactor.unfinished_at(text)
        stop = max(next((begins for begins, ends, _ in spans if begins < stop < ends), stop), start)
        self._passed, self._held = text[max(stop - _CONTEXT, 0) : stop], text[stop:]
        return _replaced(text, spans, start, stop) if stop > start else ""


class OutputRedactor:
    """Redacts one execution's messages, and passes them on."""

    def __init__(self, redactor: Redactor, pass_on: Callable[[str, dict[str, Any]], None]) -> None:
        self._redactor = redactor
        self._pass_on = pass_on
        self._streams = {name: StreamRedactor(redactor, True) for name in ("stdout", "stderr")}

    def apply(self, message_type: str, content: dict[str, Any], is_redacted: bool = False) -> None:
        if message_type == "stream":
            name = "stderr" if content.get("name") == "stderr" else "stdout"
            self.write(str(content.get("text", "")), name)
            return
        if message_type in _AFTER_HELD_TEXT:
            self.finish()
        self._pass_on(
            message_type, content if is_redacted else self._redactor.redact_output(content)
        )

    def write(self, piece: str, name: str = "stdout", is_last: bool = False) -> None:
        if text := self._streams[name].feed(piece, is_last):
            self._pass_on("stream", {"name": name, "text": text})

    def finish(self) -> None:
        """Passes on the text that is held."""
        for name in self._streams:
            self.write("", name, is_last=True)
