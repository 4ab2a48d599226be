"""JSON for worker threads. One call of json's C code keeps every other thread waiting."""

import json
from itertools import islice
from typing import Any

_PIECES_AT_A_TIME = 10_000


def loads(text: str | bytes) -> Any:
    """As json.loads. Threads can take turns in each call of a Python function."""
    return json.loads(
        text,
        object_hook=lambda value: value,
        parse_float=lambda number: float(number),
        parse_int=lambda number: int(number),
    )


def dumps(value: object, **options: Any) -> str:
    """As json.dumps, through the encoder that is written in Python."""
    pieces = json.JSONEncoder(**options).iterencode(value)
    return "".join(iter(lambda: "".join(islice(pieces, _PIECES_AT_A_TIME)), ""))
