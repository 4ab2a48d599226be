"""The global random generators of Python, numpy and torch, as resources that cells read and write.

An unseeded generator has no hash, since no run could reproduce its state.
"""

from __future__ import annotations

import contextlib
import hashlib
import marshal
import re
import sys
from typing import Any

from cellwright.guest.analysis import cuda_random

MODULES = {"random:python": "random", "random:numpy": "numpy.random", "random:torch": "torch"}
GENERATORS = tuple(MODULES)
_REMEMBERED = 4096
_APPLE = b"mps:"
DRAWS = re.compile(r"rand|sample|shuffle|choice|permut|normal|uniform|fit|split|[nN][nN]\.|train")

_states: dict[str, bytes] = {}


def state_of(resource: str) -> Any:
    """Reads a generator's state. None while its module is not loaded."""
    if (module := sys.modules.get(MODULES[resource])) is None:
        return None
    try:
        if resource == "random:python":
            return module.getstate()
        if resource == "random:numpy":
            name, key, *rest = module.get_state()
            return name, key.tobytes(), *rest
        states = [module.get_rng_state().numpy().tobytes(), *cuda_random.read(module)]
        if _has_apples_gpu(module):
            states.append(_APPLE + module.mps.get_rng_state().numpy().tobytes())
        return tuple(states)
    except (AttributeError, ValueError, RuntimeError):
        return None


def set_state(resource: str, state: Any) -> None:
    module: Any = __import__(MODULES[resource], fromlist=["seed"])
    if state is None:
        module.seed()
    elif resource == "random:python":
        module.setstate(state)
    elif resource == "random:numpy":
        module.set_state((state[0], sys.modules["numpy"].frombuffer(state[1], "u4"), *state[2:]))
    else:
        _set_torch_state(module, *state)


def _has_apples_gpu(torch: Any) -> bool:
    return sys.platform == "darwin" and hasattr(torch, "mps") and torch.backends.mps.is_available()


def _set_torch_state(torch: Any, cpu: bytes, *gpus: bytes) -> None:
    def tensor(state: bytes) -> Any:
        return torch.frombuffer(bytearray(state), dtype=torch.uint8)

    torch.set_rng_state(tensor(cpu))
    cuda_random.restore(torch, [one for one in gpus if not one.startswith(_APPLE)])
    # A snapshot may come from another kind of machine.
    if gpus and gpus[-1].startswith(_APPLE) and _has_apples_gpu(torch):
        torch.mps.set_rng_state(tensor(gpus[-1].removeprefix(_APPLE)))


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
