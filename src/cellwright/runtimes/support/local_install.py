"""One step of an install, done by the daemon's own uv."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter
from uv import find_uv_bin

from cellwright.errors import Refusal
from cellwright.runtimes.api.packages import InstallStep
from cellwright.runtimes.support.venvs import environment_of
from cellwright.runtimes.worker.installer import Installer


async def perform_here(
    step: InstallStep, layers: Path, python: list[str], target_options: Sequence[str] = ()
) -> object:
    variables, index_url = environment_of(step.options.variables), step.options.index_url
    installer = Installer(layers, python, find_uv_bin(), variables, index_url, target_options)
    work = asyncio.create_task(asyncio.to_thread(getattr(installer, step.name), *step.arguments))
    try:
        return TypeAdapter(step.shape).validate_python(await asyncio.shield(work))
    except asyncio.CancelledError:
        installer.stop()
        await asyncio.gather(work, return_exceptions=True)
        raise
    except (OSError, ValueError) as error:
        raise Refusal("runtime_unavailable", f"The installer failed: {error}") from error
