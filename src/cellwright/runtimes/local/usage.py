"""Measures a process tree, for whichever daemon holds it."""

import json
import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import psutil

from cellwright.runtimes.api.kernel import Usage
from cellwright.runtimes.local.cgroups import Cgroup
from cellwright.runtimes.local.mounts import gpu_devices

_RECORD = "record"


@dataclass
class UsageMeter:
    """Reads CPU, memory and GPU use from the cgroup or psutil. It is saved in the run folder."""

    pid: int
    # Seconds after boot. With it, a later process that gets the same id is not taken for this one.
    started: float
    memory_limit: int | None
    cgroup_folders: dict[str, str] = field(default_factory=dict)
    cpu_seconds: float = 0

    @classmethod
    def of(cls, pid: int, memory_limit: int | None, cgroup: Cgroup | None) -> Self:
        folders = dict(cgroup.folders) if cgroup else {}
        return cls(pid, _start_of(psutil.Process(pid)), memory_limit, folders)

    @classmethod
    def load(cls, run_folder: Path) -> Self | None:
        with suppress(OSError, ValueError, TypeError):
            return cls(**json.loads((run_folder / _RECORD).read_text()))
        return None

    def save(self, run_folder: Path) -> None:
        (run_folder / _RECORD).write_text(json.dumps(asdict(self)))

    @property
    def cgroup(self) -> Cgroup | None:
        return Cgroup(self.cgroup_folders) if self.cgroup_folders else None

    def top(self) -> psutil.Process | None:
        """The tree's top process, or None once it has ended."""
        with suppress(psutil.Error):
            top = psutil.Process(self.pid)
            if abs(_start_of(top) - self.started) < 2 and top.status() != psutil.STATUS_ZOMBIE:
                return top
        return None

    def read(self) -> Usage | None:
        if (top := self.top()) is None:
            return None
        cgroup, gpus = self.cgroup, gpu_devices()
        try:
            cpu_seconds = cgroup.cpu_seconds() if cgroup else None
            tree = [top, *top.children(recursive=True)] if gpus or cpu_seconds is None else []
            memory_bytes = cgroup.memory_bytes() if cgroup else self._memory_of(tree)
        except (OSError, psutil.Error):
            return None
        # A child that nobody waits for takes its time with it, and a total must not fall.
        self.cpu_seconds = max(self.cpu_seconds, cpu_seconds or sum(map(_cpu_seconds, tree)))
        uses_gpu = bool(gpus) and any(_holds_open(process, tuple(gpus)) for process in tree)
        return Usage(self.cpu_seconds, memory_bytes, uses_gpu)

    def runs_only(self, script: str) -> bool:
        """Whether the tree is one Python that runs this script, and the launchers above it."""
        process = self.top()
        with suppress(psutil.Error):
            while process:
                children = [one for one in process.children() if one.status() != "zombie"]
                if process.cmdline()[1:2] == [script]:
                    return not children
                process = children[0] if len(children) == 1 else None
        return False

    def _memory_of(self, tree: list[psutil.Process]) -> int:
        resident = sum(_memory(process, exactly=False) for process in tree)
        # Forked workers share pages. Dividing those up is slow, so only where it could matter.
        if self.memory_limit and resident > self.memory_limit * 0.8:
            return sum(_memory(process, exactly=True) for process in tree)
        return resident


def _start_of(process: psutil.Process) -> float:
    return process.create_time() - psutil.boot_time()


def _cpu_seconds(process: psutil.Process) -> float:
    with suppress(psutil.Error):
        times = process.cpu_times()
        return times.user + times.system + times.children_user + times.children_system
    return 0


def _memory(process: psutil.Process, exactly: bool) -> int:
    if exactly:
        with suppress(psutil.Error, AttributeError):
            return process.memory_full_info().pss
    with suppress(psutil.Error):
        return process.memory_info().rss
    return 0


def _holds_open(process: psutil.Process, devices: tuple[str, ...]) -> bool:
    with suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as descriptors:
        for descriptor in descriptors:
            with suppress(OSError):
                if os.readlink(descriptor).startswith(devices):
                    return True
    return False
