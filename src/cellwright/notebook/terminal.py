"""Stream text as a terminal would leave it, so that a progress bar keeps only its last state."""

import re

_CURSOR_UP = "\x1b[A"
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")


def append_to_screen(screen: str, text: str) -> str:
    """Appends text as a terminal would. `screen` is an earlier result of this function."""
    if not any(sign in text for sign in ("\r", "\b", _CURSOR_UP)) and not screen.endswith("\r"):
        return screen + text
    lines = screen.split("\n") if _CURSOR_UP in text else screen.rsplit("\n", 1)
    for index, piece in enumerate(text.split(_CURSOR_UP)):
        # A nested bar is drawn on the line below and then left, so that line goes.
        if index and len(lines) > 1:
            lines.pop()
        lines += map(_redraw, (lines.pop() + piece).split("\n"))
    return "\n".join(lines)


def _redraw(line: str) -> str:
    # A final carriage return has nothing after it yet, and may be half of a CRLF.
    body = line.rstrip("\r")
    ending = line[len(body) : len(body) + 1]
    body = body.rpartition("\r")[2]
    if "\b" in body:
        kept: list[str] = []
        for character in body:
            if character != "\b":
                kept.append(character)
            elif kept:
                kept.pop()
        body = "".join(kept)
    return body + ending


def plain(text: str) -> str:
    """Removes colours and carriage returns, for a reader that is not a terminal."""
    return _ESCAPE.sub("", text).replace("\r", "")
