"""Runs each errand once, in a thread, however often a broken connection makes the daemon ask."""

from __future__ import annotations

import importlib
import json
import threading
from collections import deque
from dataclasses import asdict
from typing import Any

from cellwright.errors import Refusal

_QUICK_SECONDS = 0.03
_SLICE_CHARACTERS = 1_000_000
_REMEMBERED_ANSWERS = 64

_answers: dict[str, str | None] = {}
_delivered: deque[str] = deque()


def ask(ticket: str, errand: str, arguments: list[Any], offset: int) -> list[Any] | None:
    """A slice of the answer and its whole length, or None if a ring will announce it."""
    if ticket not in _answers:
        _answers[ticket] = None
        request = _kernel().get_parent("shell")
        worker = threading.Thread(
            target=_perform, args=(ticket, errand, arguments, request), daemon=True
        )
        worker.start()
        worker.join(_QUICK_SECONDS)
    if (answer := _answers[ticket]) is None:
        return None
    if offset + _SLICE_CHARACTERS >= len(answer) and ticket not in _delivered:
        _delivered.append(ticket)
        if len(_delivered) > _REMEMBERED_ANSWERS:
            del _answers[_delivered.popleft()]
    return [answer[offset : offset + _SLICE_CHARACTERS], len(answer)]


def answer_to(errand: str, arguments: list[Any]) -> str:
    """JSON, with either a `result` or a `refusal`."""
    module, _, function = errand.partition(".")
    try:
        perform = getattr(importlib.import_module(f"{__package__}.{module}"), function)
        return json.dumps({"result": perform(*arguments)}, default=asdict)
    except Refusal as refusal:
        return json.dumps({"refusal": [refusal.code, refusal.message]})
    except Exception as error:
        text = f"The remote machine failed at that: {error}. Mend it there, then try again."
        return json.dumps({"refusal": ["runtime_unavailable", text]})


def _kernel() -> Any:
    # Not at the top, for a steward that is no kernel and needs only `answer_to`.
    from IPython import get_ipython

    return get_ipython().kernel


def _perform(ticket: str, errand: str, arguments: list[Any], request: Any) -> None:
    _answers[ticket] = answer_to(errand, arguments)
    kernel = _kernel()
    ring = {"data": {}, "metadata": {"ticket": ticket}}
    kernel.session.send(kernel.iopub_socket, "display_data", ring, request)
