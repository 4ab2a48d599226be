"""Installs packages into a local workspace's layer."""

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
    """A layer whose installs run the interpreter on the host."""

    python_options: tuple[str, ...] = ("-I",)

    def __init__(self, layers: Path, base: BaseEnvironment) -> None:
        self._layers = layers
        self._base = base
        self.path = str(layers / "current")

    @property
    def version(self) -> object:
        return current_generation(self._layers)

    async def _perform(
        self, options: InstallOptions, shape: type[T], step: str, *arguments: object
    ) -> T:
        interpreter = options.python or await self._base.ensure(options.progress, options.variables)
        python = [interpreter, *self.python_options]
        return await perform_here(self._layers, python, options, shape, step, arguments)


class SandboxedPackages(LocalPackages):
    """Runs any interpreter but the base in the sandbox, as it may load what code has written."""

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
        self, options: InstallOptions, shape: type[T], step: str, *arguments: object
    ) -> T:
        launch = options.launch
        if launch is None or launch.python is None:
            return await super()._perform(options, shape, step, *arguments)
        if step == "list_packages":
            script, generation = map(str, arguments)
            output = await self._ask(
                launch, options.progress, script, str(self._layers / generation)
            )
            try:
                found = {**json.loads(output), "generation": self.version}
                return TypeAdapter(shape).validate_python(found)
            except (ValueError, TypeError):
                raise Refusal(
                    "runtime_unavailable", f"{launch.python} did not list its packages: {output}"
                ) from None
        interpreter = inspect(launch.python, launch.trust)
        if step == "build":
            arguments = (*arguments, interpreter.executable)
        return await perform_for(interpreter, self._layers, options, shape, step, arguments)


async def perform_for(
    interpreter: Interpreter,
    layers: Path,
    options: InstallOptions,
    shape: type[T],
    step: str,
    arguments: Sequence[object],
) -> T:
    """uv runs the Python that it is given, so it gets one that stands in for the interpreter."""
    foreign = () if interpreter.plain else ("--python-version", interpreter.version)
    python = [interpreter.plain or sys.executable]
    return await perform_here(layers, python, options, shape, step, arguments, foreign)
