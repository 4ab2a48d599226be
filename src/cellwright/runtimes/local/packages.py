"""Installs into a workspace's layer, from the host."""

import json
import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from cellwright.errors import Refusal
from cellwright.runtimes.api.launch import Launch, Progress
from cellwright.runtimes.api.packages import InstallOptions, Layer
from cellwright.runtimes.local.environment import BaseEnvironment
from cellwright.runtimes.local.interpreter import Interpreter, inspect
from cellwright.runtimes.support.local_install import perform_here
from cellwright.runtimes.worker.installer import current_generation

T = TypeVar("T")


class LocalPackages(Layer):
    """It runs the interpreter on the host."""

    python_options: tuple[str, ...] = ("-I",)

    def __init__(self, layers: Path, base: BaseEnvironment) -> None:
        self._layers = layers
        self._base = base
        self.path = str(layers / "current")

    @property
    def stamp(self) -> object:
        return current_generation(self._layers)

    async def _perform(
        self, way: InstallOptions, shape: type[T], step: str, *arguments: object
    ) -> T:
        interpreter = way.python or await self._base.ensure(way.progress, way.variables)
        python = [interpreter, *self.python_options]
        return await perform_here(self._layers, python, way, shape, step, arguments)


class SandboxedPackages(LocalPackages):
    """Any environment but the base may load what code has written, so only the sandbox runs it."""

    def __init__(
        self,
        layers: Path,
        base: BaseEnvironment,
        ask: Callable[[Launch, Progress, str, str], Awaitable[str]],
    ) -> None:
        """`ask` runs a script with one argument, and gives the last line that it prints."""
        super().__init__(layers, base)
        self._ask = ask

    async def _perform(
        self, way: InstallOptions, shape: type[T], step: str, *arguments: object
    ) -> T:
        launch = way.launch
        if launch is None or launch.python is None:
            return await super()._perform(way, shape, step, *arguments)
        if step == "survey":
            script, generation = map(str, arguments)
            said = await self._ask(launch, way.progress, script, str(self._layers / generation))
            try:
                found = {**json.loads(said), "generation": self.stamp}
                return TypeAdapter(shape).validate_python(found)
            except (ValueError, TypeError):
                raise Refusal(
                    "runtime_unavailable", f"{launch.python} did not list its packages: {said}"
                ) from None
        interpreter = inspect(launch.python, launch.trust)
        if step == "build":
            arguments = (*arguments, interpreter.executable)
        return await perform_for(interpreter, self._layers, way, shape, step, arguments)


async def perform_for(
    interpreter: Interpreter,
    layers: Path,
    way: InstallOptions,
    shape: type[T],
    step: str,
    arguments: Sequence[object],
) -> T:
    """uv runs the Python that it is given, so it gets one that stands in for the interpreter."""
    foreign = () if interpreter.plain else ("--python-version", interpreter.version)
    python = [interpreter.plain or sys.executable]
    return await perform_here(layers, python, way, shape, step, arguments, foreign)
