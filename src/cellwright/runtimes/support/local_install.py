"""One step of an install, done by the daemon's own uv."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter
from uv import find_uv_bin

from cellwright.errors import Refusal
from cellwright.runtimes.api.packages import InstallOptions
from cellwright.runtimes.support.venvs import environment_of
from cellwright.runtimes.worker.installer import Installer

T = TypeVar("T")


async def perform_here(
    layers: Path,
    python: list[str],
    options: InstallOptions,
    shape: type[T],
    step: str,
    arguments: Sequence[object],
    foreign: Sequence[str] = (),
) -> T:
    variables = environment_of(options.variables)
    installer = Installer(layers, python, find_uv_bin(), variables, options.index_url, foreign)
    work = asyncio.create_task(asyncio.to_thread(getattr(installer, step), *arguments))
    try:
        return TypeAdapter(shape).validate_python(await asyncio.shield(work))
    except asyncio.CancelledError:
        installer.stop()
        await asyncio.gather(work, return_exceptions=True)
        raise
    except (OSError, ValueError) as error:
        raise Refusal("runtime_unavailable", f"The installer failed: {error}") from error
