"""Notices a draw from Python's or numpy's global generator while that has no seed."""

import functools
import random
import sys
from typing import Any

from cellwright.guest.analysis import random_state

# The generator's state as the cell began. None once it has been seeded.
_state: Any = None
_modules = 0
_has_drawn = _names_a_draw = False


def begin() -> None:
    global _state
    _state, original = random.getstate(), random.seed

    @functools.wraps(original)
    def seed(a: Any = None, *others: Any, **options: Any) -> None:
        global _state, _has_drawn
        _has_drawn = _python_has_drawn(is_likely=False)
        original(a, *others, **options)
        _state = random.getstate() if a is None else None

    random.seed = seed


def next_cell(names_a_draw: bool) -> None:
    global _state, _modules, _names_a_draw
    _state = _state and random.getstate()
    _modules, _names_a_draw = len(sys.modules), names_a_draw


def has_drawn() -> bool:
    return _python_has_drawn(_names_a_draw) or bool(random_state.numpy_has_drawn())


def _python_has_drawn(is_likely: bool) -> bool:
    """Whether `random` was drawn from, ignoring libraries that draw an id on import."""
    has_moved = _state not in (None, random.getstate())
    return _has_drawn or (has_moved and (is_likely or len(sys.modules) == _modules))
