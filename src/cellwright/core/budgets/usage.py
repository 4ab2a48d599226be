"""Measures what one workspace is using."""

import asyncio
import os
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from cellwright.core.budgets.own_folders import OWN_FOLDERS, how_to_free, remove_own
from cellwright.core.jobs.jobs import Job
from cellwright.core.machines.lifecycle import MachineLifecycle
from cellwright.errors import Refusal
from cellwright.folder import Folder
from cellwright.policy.rules import Budget
from cellwright.runtimes.api.files import CHANGES_FOLDER
from cellwright.runtimes.api.kernel import Process
from cellwright.runtimes.api.machine import RemoteMachine
from cellwright.runtimes.api.sandbox import Guarantee
from cellwright.store.records import Manifest

_LEAST_DISK_SECONDS = 0.5
# So that measuring a large folder takes a tenth of the time at most.
_DISK_PAUSE_FACTOR = 10


class CodeClock:
    """Seconds for which code has run. Time spent waiting for a person does not count."""

    def __init__(self) -> None:
        self._counted_until: dict[Job, float] = {}
        self._unclaimed = 0.0
        # For each job's latest execution, by its key.
        self.seconds: dict[Job, tuple[str, float]] = {}

    def start_at(self, job: Job, moment: float) -> None:
        self._counted_until[job] = moment

    def advance(self, job: Job) -> None:
        if not job.run.executions:
            return
        now, first, latest = time.time(), job.run.executions[0], job.run.executions[-1]
        since, self._counted_until[job] = self._counted_until.get(job, first.started), now
        if job.run.status not in ("needs_input", "waiting_human"):
            self._unclaimed += max(now - since, 0) * job.kernels
            # Each variant is charged as an expensive run when it starts.
            if job.run.kind == "variants":
                return
            key, before = self.seconds.get(job, ("", 0))
            before = before if key == latest.key else 0
            passed = 0 if latest.is_cached else max(now - max(since, latest.started), 0)
            self.seconds[job] = latest.key, before + passed

    def finish(self, job: Job) -> None:
        self.advance(job)
        self._counted_until.pop(job, None)
        self.seconds.pop(job, None)

    def claim(self) -> float:
        seconds, self._unclaimed = self._unclaimed, 0
        return seconds


class ProcessGauge:
    """Measures the CPU time, memory and GPU use of a workspace's processes."""

    def __init__(self) -> None:
        self.cpu_seen: dict[Process, float | None] = {}
        self.memory_bytes = 0
        self.uses_gpu = False

    async def read(self, processes: list[Process]) -> float:
        """CPU seconds since the last reading. A process with None in `cpu_seen` starts now."""
        usages = await asyncio.gather(*(process.usage() for process in processes))
        before, spent = self.cpu_seen, 0.0
        self.cpu_seen = {process: before.get(process, 0) for process in processes}
        for process, usage in zip(processes, usages, strict=True):
            if usage:
                seen = self.cpu_seen[process]
                spent += 0 if seen is None else max(usage.cpu_seconds - seen, 0)
                self.cpu_seen[process] = usage.cpu_seconds
        self.memory_bytes = sum(usage.memory_bytes for usage in usages if usage)
        self.uses_gpu = any(usage.uses_gpu for usage in usages if usage)
        return spent


@dataclass(eq=False)
class DiskGauge:
    """Measures a workspace's disk use, locally or on its remote machine."""

    machine: MachineLifecycle
    manifest: Manifest
    state_folder: Path

    def __post_init__(self) -> None:
        self._measuring: asyncio.Task[None] | None = None
        self._due, self._turn = 0.0, asyncio.Lock()
        self.bytes = 0
        # Of those, the bytes in TMPDIR and in HOME.
        self._own: dict[str, int] = {}

    @property
    def advice(self) -> str:
        return how_to_free(self.bytes, {} if self.machine.remote else self._own)

    async def free(self, folder: Folder, path: str) -> None:
        """Removes what `find_own` has found, so that the next call has the room."""
        await asyncio.to_thread(remove_own, folder, path)
        if self.bytes:
            await self.measure()

    def refresh(self) -> None:
        """Measures in the background if that is due, as it may take far longer than a tick."""
        if time.monotonic() >= self._due and (not self._measuring or self._measuring.done()):
            self._measuring = asyncio.create_task(self.measure())

    async def measure(self) -> None:
        """Measures disk use. In the project, only what changed since the workspace began counts."""
        # In turn, or an earlier measurement could replace this one.
        async with self._turn:
            await self._measure()

    async def _measure(self) -> None:
        started, remote = time.monotonic(), self.machine.remote
        if remote and remote.guarantees.get(Guarantee.DISK_BUDGET) == "absent":
            self.bytes = 0
        elif remote and self.machine.is_up:
            with suppress(Refusal):
                self.bytes = sum(entry.size for entry in await remote.own_files())
        else:
            parts = await asyncio.to_thread(bytes_in, self.state_folder)
            total = parts.total()
            if (manifest := self.manifest).in_place:
                project = await asyncio.to_thread(bytes_in, Path(manifest.root), manifest.created)
                total += project.total()
            self.bytes, self._own = total, {own: parts[name] for own, name in OWN_FOLDERS.items()}
        now = time.monotonic()
        self._due = now + max((now - started) * _DISK_PAUSE_FACTOR, _LEAST_DISK_SECONDS)


def bytes_in(top: Path, since: float = 0) -> Counter[str]:
    """By the name of the folder at the top that holds them."""
    total, linked = Counter[str](), set()
    for parent, folders, names in os.walk(top):
        part = parent[len(str(top)) + 1 :].partition("/")[0]
        # Old versions have a bound of their own, and code could not free them.
        if parent == str(top) and not since and CHANGES_FOLDER in folders:
            folders.remove(CHANGES_FOLDER)
        for name in folders + names:
            with suppress(OSError):
                status = os.lstat(os.path.join(parent, name))
                if status.st_ctime >= since and status.st_ino not in linked:
                    total[part] += status.st_blocks * 512
                    linked |= {status.st_ino} if status.st_nlink > 1 else set()
    return total


def hourly_rate(budget: Budget, runtime: str, remote: RemoteMachine | None) -> float | None:
    """The machine's cost for an hour. None if it costs an unknown amount."""
    for pattern, rate in budget.rates.items():
        if fnmatchcase(runtime.lower(), pattern.lower()):
            return rate
    return remote.hourly_cost if remote else 0
