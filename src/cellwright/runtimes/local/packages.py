"""Installs into a workspace's layer, from the host."""

from pathlib import Path
from typing import TypeVar

from cellwright.runtimes.installer import current_generation
from cellwright.runtimes.installing_here import perform_here
from cellwright.runtimes.layer import Layer, Way
from cellwright.runtimes.local.environment import BaseEnvironment

T = TypeVar("T")


class LocalPackages(Layer):
    python_options: tuple[str, ...] = ("-I",)

    def __init__(self, layers: Path, base: BaseEnvironment) -> None:
        self._layers = layers
        self._base = base
        self.path = str(layers / "current")

    @property
    def stamp(self) -> object:
        return current_generation(self._layers)

    async def _perform(self, way: Way, shape: type[T], step: str, *arguments: object) -> T:
        interpreter = way.python or await self._base.ensure(way.progress, way.variables)
        python = [interpreter, *self.python_options]
        return await perform_here(self._layers, python, way, shape, step, arguments)
