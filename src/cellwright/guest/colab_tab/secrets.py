"""Masks Colab's secrets in the kernel itself, so that the daemon never has to know them."""

import contextlib
import importlib
import json
from typing import Any

# A shorter secret would match by chance, as in an image's data.
_SHORTEST = 8

# Longest first, as one secret may be a part of another.
_spellings: list[bytes] = []


def watch() -> None:
    with contextlib.suppress(ImportError):
        messages: Any = importlib.import_module("google.colab._message")
        ask = messages.blocking_request

        def ask_and_note(request_type: str, *args: Any, **kwargs: Any) -> Any:
            answer = ask(request_type, *args, **kwargs)
            if request_type == "GetSecret" and isinstance(answer, dict):
                _note(answer.get("payload"))
            return answer

        messages.blocking_request = ask_and_note


def _note(secret: object) -> None:
    if isinstance(secret, str) and len(secret) >= _SHORTEST:
        texts = secret, repr(secret)[1:-1], json.dumps(secret)[1:-1]
        found = {
            json.dumps(text, ensure_ascii=escaped)[1:-1].encode(errors="replace")
            for text in texts
            for escaped in (True, False)
        }
        _spellings[:] = sorted({*_spellings, *found}, key=len, reverse=True)


def masked(packed: bytes) -> bytes:
    """Replaces each known secret in the JSON `packed`."""
    for spelling in _spellings:
        packed = packed.replace(spelling, b"[secret]")
    return packed
