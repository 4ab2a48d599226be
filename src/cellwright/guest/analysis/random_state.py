"""The global random generators of Python, numpy and torch, as resources that cells read and write.

An unseeded generator has no hash, since no run could reproduce its state.
"""

from __future__ import annotations

import ast
import contextlib
import hashlib
import marshal
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

_MODULES = {"random:python": "random", "random:numpy": "numpy.random", "random:torch": "torch"}
GENERATORS = tuple(_MODULES)
_SEEDING = {
    "random:python": r"^random\.seed\(",
    "random:numpy": r"^(np|numpy)\.random\.seed\(",
    "random:torch": r"manual_seed\(",
}
_REMEMBERED = 4096
DRAWS = re.compile(r"rand|sample|shuffle|choice|permut|normal|uniform|fit|split|[nN][nN]\.|train")

_states: dict[str, bytes] = {}
_last: dict[str, Any] = {}


def last_state_of(resource: str) -> Any:
    return _last[resource] if resource in _last else state_of(resource)


def state_of(resource: str) -> Any:
    """Reads a generator's state and remembers it. None while its module is not loaded."""
    _last[resource] = _read_state(resource)
    return _last[resource]


def _read_state(resource: str) -> Any:
    if (module := sys.modules.get(_MODULES[resource])) is None:
        return None
    try:
        if resource == "random:python":
            return module.getstate()
        if resource == "random:numpy":
            name, key, *rest = module.get_state()
            return name, key.tobytes(), *rest
        states = [module.get_rng_state()]
        states += module.cuda.get_rng_state_all() if module.cuda.is_initialized() else []
        return tuple(state.numpy().tobytes() for state in states)
    except (AttributeError, ValueError, RuntimeError):
        return None


def set_state(resource: str, state: Any) -> None:
    module: Any = __import__(_MODULES[resource], fromlist=["seed"])
    _last.pop(resource, None)
    if state is None:
        module.seed()
    elif resource == "random:python":
        module.setstate(state)
    elif resource == "random:numpy":
        module.set_state((state[0], sys.modules["numpy"].frombuffer(state[1], "u4"), *state[2:]))
    else:
        first, *others = (module.frombuffer(bytearray(one), dtype=module.uint8) for one in state)
        module.set_rng_state(first)
        if others:
            module.cuda.init()
            module.cuda.set_rng_state_all(others)


def hash_of(state: Any) -> str:
    """Hashes a state, and keeps it so that `remembered` can return it while it is recent."""
    packed = marshal.dumps(state, 2)
    digest = hashlib.sha256(packed).hexdigest()[:24]
    _states.pop(digest, None)
    _states[digest] = packed
    if len(_states) > _REMEMBERED:
        del _states[next(iter(_states))]
    return digest


def remembered(digest: str) -> Any:
    return marshal.loads(_states[digest]) if digest in _states else None


def place_of(value: Any) -> str | None:
    """Returns a global generator's name for `pkgutil.resolve_name`. None for other values."""
    places = ("random", "_inst"), ("numpy.random.mtrand", "_rand")
    found = (f"{m}:{n}" for m, n in places if getattr(sys.modules.get(m), n, ...) is value)
    return next(found, None)


def numpy_has_drawn() -> bool | None:
    """Whether numpy has drawn since its import. None if that cannot be told, as after a seed."""
    with contextlib.suppress(AttributeError, KeyError, TypeError):
        generator = sys.modules["numpy.random"].get_bit_generator()
        # np.random.seed(n) takes away the entropy that the generator started from.
        if generator.seed_seq is not None:
            start = type(generator)(generator.seed_seq).state["state"]
            now = generator.state["state"]
            return bool(now["pos"] != start["pos"] or (now["key"] != start["key"]).any())
    return None


def _in_order(body: Sequence[ast.stmt]) -> Iterator[ast.AST]:
    for statement in body:
        if isinstance(statement, (ast.For, ast.With)):
            yield from [statement.iter] if isinstance(statement, ast.For) else statement.items
            yield from _in_order(statement.body)
        else:
            yield statement


def seeded_by(
    body: Sequence[ast.stmt], namespace: dict[str, Any], own_modules: set[str], all_calls: str
) -> dict[str, bool]:
    """The generators that the cell's statements seed, and whether that is before any draw.

    `all_calls` includes the calls in the user's functions.
    """
    seeded: dict[str, bool] = {}
    is_first = True
    for statement in _in_order(body):
        if isinstance(statement, (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)):
            continue
        calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call)]
        names = [ast.unparse(call.func) for call in calls]
        is_plain = bool(calls) and getattr(statement, "value", None) is calls[0]
        if is_plain and re.fullmatch(r"[\w.]*seed\w*", names[0]) and _has_a_seed(calls[0]):
            for resource in _seeded_by_calling(names[0], namespace, own_modules, all_calls):
                seeded.setdefault(resource, is_first)
        else:
            homes = [_home_of(_named(name, namespace)) for name in names]
            is_first &= own_modules.isdisjoint(homes) and not DRAWS.search(" ".join(names))
    return seeded


def _has_a_seed(call: ast.Call) -> bool:
    """Whether the call sets a fixed seed. A helper such as `seed_everything()` has its own."""
    if call.args or call.keywords:
        return not any(getattr(argument, "value", 0) is None for argument in call.args)
    return ast.unparse(call.func).rpartition(".")[2] != "seed"


def _named(name: str, namespace: dict[str, Any]) -> Any:
    root, *path = name.split(".")
    found = namespace.get(root)
    for attribute in path:
        found = vars(found).get(attribute) if isinstance(found, type(sys)) else None
    return found


def _home_of(called: Any) -> str:
    return str(getattr(called, "__module__", ""))


def _seeded_by_calling(
    name: str, namespace: dict[str, Any], own_modules: set[str], all_calls: str
) -> list[str]:
    called = _named(name, namespace)
    for resource, module in _MODULES.items():
        own = "manual_seed" if resource == "random:torch" else "seed"
        if called is not None and called is getattr(sys.modules.get(module), own, None):
            return [resource]
    loaded, home = [r for r, module in _MODULES.items() if module in sys.modules], _home_of(called)
    if home in own_modules:
        return [one for one in loaded if re.search(_SEEDING[one], all_calls, re.M)] or loaded
    return loaded if "everything" in name or home.startswith(("transformers", "accelerate")) else []
