"""Stops code whose temporary files are about to fill the disk that every workspace shares."""

import asyncio
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cellwright import limits
from cellwright.core.budgets.own_folders import OWN_FOLDERS, TEMPORARY
from cellwright.core.budgets.usage import bytes_in
from cellwright.core.jobs.jobs import Job, Jobs
from cellwright.tasks import in_background
from cellwright.text import size

_TICK_SECONDS = 0.25
# Of the room that the folder has on a small or crowded disk.
_SHARE_LEFT_FREE = 0.1


@dataclass(eq=False)
class TemporaryFolderLimit:
    """Holds with or without a budget. It has no fixed size, so that a job which fits can run."""

    jobs: Jobs
    state_folder: Path
    _watching: asyncio.Task[None] | None = None

    def watch(self) -> None:
        """Samples the disk until no job is left."""
        if self._watching is None or self._watching.done():
            self._watching = in_background(self._watch())

    async def _watch(self) -> None:
        folder, before = self.state_folder / OWN_FOLDERS[TEMPORARY], None
        while self.jobs.active:
            await asyncio.sleep(_TICK_SECONDS)
            with suppress(OSError):
                if shutil.disk_usage(folder).free >= limits.LEFT_BY_TEMPORARY_BYTES:
                    continue
                held = (await asyncio.to_thread(bytes_in, folder)).total()
                free = shutil.disk_usage(folder).free
                # Only while it grows, as code may be reading or removing what is there.
                has_grown, before = before is not None and held > before, held
                if has_grown and free < _SHARE_LEFT_FREE * (free + held):
                    for job in self.jobs.active.values():
                        _stop(job, held, free)


def _stop(job: Job, held: int, free: int) -> None:
    if job.run.executions and not job.stop.done():
        job.run.error = "budget_exceeded"
        job.ask_to_stop(
            f"{TEMPORARY} holds {size(held)}, and its disk has only {size(free)} left. "
            f'remove_file(path="{TEMPORARY}") empties it'
        )
