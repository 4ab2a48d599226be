"""Watches what a cell does to the global random generators: seeding them, and drawing from them.

A state does not show whether it was seeded, so the seeding functions are wrapped, for good.
"""

from __future__ import annotations

import functools
import sys
from typing import Any, NamedTuple

from cellwright.guest.analysis import cuda_random, random_state
from cellwright.guest.analysis.random_state import GENERATORS
from cellwright.guest.constants import IMPORT_EFFECT
from cellwright.guest.dataflow import kernel_state
from cellwright.guest.dataflow.kernel_state import Version

# By generator: the modules that offer it, the functions that seed it, and the one that restores it.
_FUNCTIONS = {
    "random:python": (["random"], ["seed"], "setstate"),
    "random:numpy": (["numpy.random"], ["seed"], "set_state"),
    "random:torch": (["torch", "torch.random"], ["manual_seed", "seed"], "set_rng_state"),
}
_wrapped: set[str] = set()
_current: GeneratorUse | None = None


class _Setter:
    """Stands for a function that sets a generator. Unlike a function, it binds to no instance."""

    def __init__(self, module: str, name: str, resource: str, is_seed: bool) -> None:
        self._place, self._resource, self._is_seed = f"{module}:{name}", resource, is_seed
        functools.update_wrapper(self, getattr(sys.modules[module], name), updated=())

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if use := _current and _current.uses.get(self._resource):
            use.catch_up()
        result = self.__wrapped__(*arguments, **options)  # type: ignore[attr-defined]
        if use:
            has_seed = next(iter([*arguments, *options.values()]), None) is not None
            use.note_setting(has_seed, self._is_seed)
        return result

    def __reduce__(self) -> Any:
        return __import__("pkgutil").resolve_name, (self._place,)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)  # type: ignore[attr-defined]


class _CudaSetter(_Setter):
    """Stands for one that sets only the GPUs' part of torch's state."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        module, _, name = self._place.partition(":")
        if name not in cuda_random.SEEDING and sys.modules[module].is_available():
            # Or the state would be queued, out of sight.
            sys.modules["torch"].cuda.init()
        use = _current and _current.uses.get(self._resource)
        # torch.manual_seed calls this too, and sets the whole state.
        is_direct = sys._getframe(1).f_globals.get("__name__") != "torch.random"
        if use and is_direct:
            use.catch_up()
        result = self.__wrapped__(*arguments, **options)  # type: ignore[attr-defined]
        if name in cuda_random.SEEDING:
            cuda_random.note_seed(name, *arguments, **options)
        if use and is_direct and not (use.is_set and use.is_seeded):
            use.note_setting(has_seed=True, is_seed=False)
        return result


def _wrap(resource: str) -> None:
    modules, seeding, restoring = _FUNCTIONS[resource]
    _wrapped.add(resource)
    for name in (*seeding, restoring):
        setter = _Setter(modules[0], name, resource, name != restoring)
        for module in modules:
            setattr(sys.modules[module], name, setter)
    for name in (*cuda_random.SEEDING, "set_rng_state") if resource == "random:torch" else ():
        setter = _CudaSetter("torch.cuda", name, resource, is_seed=False)
        for module in ("torch.cuda", "torch.cuda.random"):
            setattr(sys.modules[module], name, setter)


class _Use:
    """One generator during one cell."""

    def __init__(self, resource: str, state: Any) -> None:
        self._resource, self._state = resource, state
        self.is_seeded = self.was_seeded = bool(kernel_state.version_of(resource).hash)
        self._first = state
        self.is_read = self.has_drawn_unseeded = False
        self.times_set = 0

    @property
    def is_set(self) -> bool:
        return self.times_set > 0

    def catch_up(self, is_draw: bool = True) -> None:
        """Notes whether the state has moved on. Once it is seeded, that no longer matters."""
        if self.is_set and self.is_seeded:
            return
        if (now := random_state.state_of(self._resource)) != self._state:
            self._state = now
            self.is_read |= not self.is_set
            self.has_drawn_unseeded |= is_draw and not self.is_seeded

    def note_setting(self, has_seed: bool, is_seed: bool) -> None:
        self.times_set, self.is_seeded = self.times_set + 1, has_seed
        if not (is_seed and has_seed):
            self._state = random_state.state_of(self._resource)
        if not is_seed:
            # The state may be one that the cell has saved, to go on as if nothing had been drawn.
            self.is_read = True
            self.is_seeded = self.was_seeded or self._state != self._first


class _ImportEffect(NamedTuple):
    """What the import of a module did to a generator. Importing it again does nothing."""

    generator: str
    by: str
    has_seeded: bool
    # The cell seeded the generator afterwards, so the import made no difference.
    is_overwritten: bool


# By the resource that stands for the import.
_import_effects: dict[str, _ImportEffect] = {}


class GeneratorUse:
    """The generators that one cell uses, from its start to `stop`."""

    def __init__(self, can_reach_any: bool) -> None:
        global _current
        self.uses: dict[str, _Use] = {}
        self._open: list[dict[str, tuple[Any, int]]] = []
        # For each import that moved a generator: which, whether it seeded it, and `times_set`.
        self._moved: dict[str, tuple[str, bool, int]] = {}
        if can_reach_any:
            self._add_new()
        _current = self

    def _add_new(self) -> None:
        for resource in GENERATORS:
            if resource not in self.uses and (state := random_state.state_of(resource)) is not None:
                if resource not in _wrapped:
                    _wrap(resource)
                self.uses[resource] = _Use(resource, state)

    def _catch_up(self, is_draw: bool = True) -> dict[str, tuple[Any, int]]:
        for use in self.uses.values():
            use.catch_up(is_draw)
        return {r: (random_state.state_of(r), use.times_set) for r, use in self.uses.items()}

    def before_import(self) -> None:
        self._open.append(self._catch_up())

    def after_import(self, module: str, is_users: bool) -> None:
        """Takes in new generators. The ids that packages draw on import make no result vary."""
        before = self._open.pop()
        for resource, (state, times_set) in self._catch_up(is_draw=is_users).items():
            was, was_set = before.get(resource, (state, 0))
            if (state, times_set) != (was, was_set):
                key = f"{IMPORT_EFFECT}{module.partition('.')[0]}:{resource.partition(':')[2]}"
                self._moved[key] = resource, times_set > was_set, times_set
        self._add_new()

    def stop(self) -> None:
        global _current
        _current = None
        for use in self.uses.values():
            use.catch_up()

    def resources(
        self, run: str, by: str, imported: set[str]
    ) -> tuple[dict[str, Version], dict[str, Version]]:
        """The cell's reads and writes. `imported` are the libraries that its imports name."""
        reads, writes = {}, {}
        for key, (resource, has_seeded, times_set) in self._moved.items():
            is_overwritten = self.uses[resource].times_set > times_set
            _import_effects[key] = _ImportEffect(resource, by, has_seeded, is_overwritten)
        for key, effect in _import_effects.items() if self.uses else ():
            use = self.uses[effect.generator]
            if key in self._moved or effect.by == by:
                writes[key] = Version("imported", run, by)
                kernel_state.irreversible.add(key)
            if key in self._moved or (effect.is_overwritten and use.is_set):
                continue
            if effect.by == by or key.split(":")[2] in imported:
                use.is_read |= effect.by == by and not use.is_set
                if effect.has_seeded or use.is_seeded:
                    reads[key] = kernel_state.version_of(key)
        for resource, use in self.uses.items():
            if use.is_read:
                reads[resource] = kernel_state.version_of(resource)
            if use.is_seeded and (use.is_read or use.is_set):
                writes[resource] = Version(
                    random_state.hash_of(random_state.state_of(resource)), run, by
                )
            elif use.was_seeded and not use.is_seeded:
                writes[resource] = Version(None, run, by)
        return reads, writes
