"""Reads the examples out of the manual's pages."""

import ast
import re
from typing import NamedTuple

_FENCED = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```")


class Block(NamedTuple):
    language: str
    text: str


def blocks(page):
    return [Block(*found) for found in _FENCED.findall(page)]


def prose(page):
    return _FENCED.sub("", page)


def tool_calls(text):
    """The name and the arguments of each call, written as in Python."""
    for statement in ast.parse(text).body:
        call = statement.value
        yield call.func.id, {given.arg: ast.literal_eval(given.value) for given in call.keywords}
