"""The state of torch's generators on NVIDIA GPUs, the same whether or not CUDA has started.

Until it starts, torch only queues a seed, and reading a state would start it. So for as long as
nothing has been drawn, the state is the calls that seeded it.
"""

from __future__ import annotations

import json
from typing import Any

SEEDING = ("manual_seed_all", "manual_seed")
_CALLS = b"calls:"

# The seeds that still hold, by the function that set each.
_seeds: dict[str, int] = {}


def note_seed(function: str, seed: Any) -> None:
    if function == "manual_seed_all":
        _seeds.clear()
    _seeds[function] = int(seed) % (1 << 64)


def _has_drawn(generator: Any) -> bool:
    # A state ends in the number of values that it has given.
    return bool(generator.get_state()[-8:].any())


def _is_unseeded(generator: Any) -> bool:
    # It seeds itself with 53 bits, and people use at most 32.
    return bool(generator.initial_seed() >> 32)


def _generators(torch: Any) -> tuple[Any, ...]:
    return tuple(torch.cuda.default_generators) if torch.cuda.is_initialized() else ()


def has_drawn_unseeded(torch: Any) -> bool:
    return any(_is_unseeded(one) and _has_drawn(one) for one in _generators(torch))


def _is_as_seeded(device: int, generator: Any) -> bool:
    seed = _seeds.get("manual_seed_all")
    seed = _seeds.get("manual_seed", seed) if device == 0 else seed
    has_seed = _is_unseeded(generator) if seed is None else generator.initial_seed() == seed
    return has_seed and not _has_drawn(generator)


def read(torch: Any) -> list[bytes]:
    generators = _generators(torch)
    if all(_is_as_seeded(*one) for one in enumerate(generators)):
        return [_CALLS + json.dumps(_seeds).encode()] if _seeds else []
    return [one.get_state().numpy().tobytes() for one in generators]


def restore(torch: Any, states: list[bytes]) -> None:
    if states and not states[0].startswith(_CALLS):
        torch.cuda.init()
        tensors = [torch.frombuffer(bytearray(one), dtype=torch.uint8) for one in states]
        torch.cuda.set_rng_state_all(tensors)
        return
    seeds = json.loads(states[0].removeprefix(_CALLS)) if states else {}
    if "manual_seed_all" not in seeds:
        torch.cuda.manual_seed_all(torch.Generator().seed())
    for function, seed in seeds.items():
        getattr(torch.cuda, function)(seed)
    _seeds.clear()
    _seeds.update(seeds)
