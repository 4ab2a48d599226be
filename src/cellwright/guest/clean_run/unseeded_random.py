"""Notices random numbers that have no seed, whether a cell or a library draws them.

Two runs of such a notebook can agree by luck, so the gate makes more. What an import draws is left
out, since nearly every library seeds a generator or makes an id then.
"""

from __future__ import annotations

import contextlib
import functools
import random
import re
import secrets
import sys
from typing import Any

from cellwright.guest import audit
from cellwright.guest.analysis import cuda_random, random_state

_BETWEEN = re.compile(r"_cellwright\..*|random|secrets")
# These draw only to make a name, or to rebuild a generator whose state they then set.
_HARMLESS = re.compile(r"(tempfile|multiprocessing|joblib|copy|numpy\.random\._pickle)\b")

# The state of Python's global generator as the statement began. None once it has been seeded.
_state: Any = None
_has_drawn = _is_import = False
# The entropy that numpy has asked for and not thrown away, by id.
_in_use: set[int] = set()


class _Entropy(int):
    """The start of a numpy generator. `RandomState(1)` asks for one too, and drops it at once."""

    place: tuple[int, int]

    def __del__(self) -> None:
        global _has_drawn
        with contextlib.suppress(Exception):
            _in_use.remove(id(self))
            _has_drawn |= self.place != _place_of(sys._getframe(1))

    def __reduce__(self) -> Any:
        return int, (int(self),)


def _place_of(frame: Any) -> tuple[int, int]:
    return id(frame), frame.f_lasti


def _counts() -> bool:
    """Whether the entropy that is being asked for may reach a result."""
    frame: Any = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return not (frame or _HARMLESS.match(str(audit.caller(_BETWEEN)[0].get("__name__"))))


def begin() -> None:
    global _state
    _state, seed, urandom = random.getstate(), random.Random.seed, vars(random)["_urandom"]
    shared = vars(random)["_inst"]

    @functools.wraps(seed)
    def seeding(self: random.Random, a: Any = None, *others: Any, **options: Any) -> None:
        global _state, _has_drawn
        if self is shared:
            _close_statement()
        elif a is None:
            _has_drawn = _has_drawn or _counts()
        seed(self, a, *others, **options)
        if self is shared:
            _state = random.getstate() if a is None else None

    def from_the_system(size: int) -> Any:
        global _has_drawn
        # Whole bytes are for tokens and names, which never agree by luck.
        if sys._getframe(1).f_code.co_name != "randbytes":
            _has_drawn = _has_drawn or _counts()
        return urandom(size)

    def for_numpy(bits: int) -> int:
        value = int.from_bytes(urandom(bits // 8 + 1), "big") % (1 << bits)
        if _has_drawn or not _counts():
            return value
        entropy = _Entropy(value)
        entropy.place = _place_of(sys._getframe(1))
        _in_use.add(id(entropy))
        return entropy

    vars(random).update(_urandom=from_the_system, seed=seeding.__get__(shared))
    random.Random.seed = seeding  # type: ignore[method-assign]
    for module in filter(None, (secrets, sys.modules.get("numpy.random.bit_generator"))):
        vars(module)["randbits"] = for_numpy


def on_statement(code: Any) -> None:
    global _is_import
    _close_statement()
    _is_import = False


def on_import(name: str) -> None:
    """No event tells when an import ends, so the rest of the statement counts as part of it."""
    global _is_import
    if not _is_import:
        _close_statement()
        _is_import = True


def _close_statement() -> None:
    global _state, _has_drawn
    if _state:
        before, _state = _state, random.getstate()
        _has_drawn |= before != _state and not _is_import


def _torch_has_drawn() -> bool:
    with contextlib.suppress(AttributeError, KeyError, RuntimeError):
        torch = sys.modules["torch"]
        if cuda_random.has_drawn_unseeded(torch):
            return True
        # It seeds itself with 64 bits, and people use at most 32.
        if (seed := torch.initial_seed()) >> 32:
            return not torch.Generator().manual_seed(seed).get_state().equal(torch.get_rng_state())
    return False


def has_drawn() -> bool:
    _close_statement()
    return bool(_has_drawn or _in_use or random_state.numpy_has_drawn() or _torch_has_drawn())
