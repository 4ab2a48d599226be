"""A control group for one process tree, beneath the daemon's own. Both versions are handled."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import psutil

# Threads count, and numerical libraries start one for each core in every process.
MOST_TASKS = max(4096, 2 * (os.cpu_count() or 1) ** 2)
_UNIFIED = "unified"
_JOIN = 'while [ "$1" != -- ]; do echo 0 > "$1" || exit 126; shift; done; shift; exec "$@"'


@dataclass(frozen=True)
class Cgroup:
    """Limits and measures the memory, CPU and tasks of the processes in it."""

    # By controller in version 1; in version 2 there is one, `unified`.
    folders: Mapping[str, str]

    @classmethod
    def create(cls, name: str, memory_bytes: int) -> Self:
        parents = writable_parents()
        if _UNIFIED in parents:
            _delegate_controllers(parents[_UNIFIED])
        group = cls({kind: str(parent / f"cellwright-{name}") for kind, parent in parents.items()})
        try:
            for folder in group.folders.values():
                os.makedirs(folder, exist_ok=True)
            group._set_limits(memory_bytes)
        except OSError:
            group.remove()
            raise
        return group

    def _set_limits(self, memory_bytes: int) -> None:
        if self._is_unified:
            self._file("memory.max").write_text(str(memory_bytes))
            optional = {"memory.swap.max": 0}
        else:
            self._file("memory.limit_in_bytes").write_text(str(memory_bytes))
            optional = {"memory.memsw.limit_in_bytes": memory_bytes, "memory.swappiness": 0}
        for name, value in {**optional, "pids.max": MOST_TASKS}.items():
            with suppress(OSError, KeyError):
                self._file(name).write_text(str(value))

    def joining(self, command: Sequence[str]) -> list[str]:
        """The command, such that it is in the group before it can fork."""
        name = "cgroup.procs" if self._is_unified else "tasks"
        members = [os.path.join(folder, name) for folder in self.folders.values()]
        return ["/bin/sh", "-c", _JOIN, "sh", *members, "--", *command]

    def cpu_seconds(self) -> float | None:
        if self._is_unified:
            return self._table("cpu.stat")["usage_usec"] / 1e6
        if "cpuacct" in self.folders:
            return int(self._file("cpuacct.usage").read_text()) / 1e9
        return None

    def memory_bytes(self) -> int:
        """The memory in use, without the page cache, which Linux reclaims by itself."""
        table = self._table("memory.stat")
        return table["anon" if self._is_unified else "rss"] + table.get("shmem", 0)

    def has_killed_for_memory(self) -> bool:
        with suppress(OSError):
            table = self._table("memory.events" if self._is_unified else "memory.oom_control")
            return table.get("oom_kill", 0) > 0
        return False

    def remove(self) -> bool:
        """Removes the group. False while a process is still in it."""
        for folder in self.folders.values():
            with suppress(OSError):
                os.rmdir(folder)
        return not any(map(os.path.exists, self.folders.values()))

    @property
    def _is_unified(self) -> bool:
        return _UNIFIED in self.folders

    def _file(self, name: str) -> Path:
        return Path(self.folders[_UNIFIED if self._is_unified else name.partition(".")[0]], name)

    def _table(self, name: str) -> dict[str, int]:
        rows = map(str.split, self._file(name).read_text().splitlines())
        return {key: int(value) for key, value in rows}


@cache
def writable_parents() -> dict[str, Path]:
    """Our own groups, if a memory limit can be set beneath them. It changes nothing."""
    with suppress(OSError):
        own = {kind: folder for kind, folder in _own_groups() if os.access(folder, os.W_OK)}
        if "memory" in own:
            return {kind: own[kind] for kind in ("memory", "pids", "cpuacct") if kind in own}
        if (folder := own.get(_UNIFIED)) and "memory" in _words(folder / "cgroup.controllers"):
            is_alone = _words(folder / "cgroup.procs") == [str(os.getpid())]
            if is_alone or "memory" in _words(folder / "cgroup.subtree_control"):
                return {_UNIFIED: folder}
    return {}


def memory_of_daemon() -> int:
    """The machine's memory or, if that is less, the limit of a group that holds the daemon."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        for kind, own in _own_groups():
            name = {"memory": "memory.limit_in_bytes", _UNIFIED: "memory.max"}.get(kind)
            for folder in (own, *own.parents) if name else ():
                with suppress(OSError, ValueError):
                    limits.append(int(Path(folder, str(name)).read_text()))
    return min(limits)


def _own_groups() -> Iterator[tuple[str, Path]]:
    groups = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, kinds, group = line.split(":", 2)
        groups.update(dict.fromkeys((kinds or _UNIFIED).split(","), Path(group)))
    for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
        mount, _, source = (part.split() for part in line.partition(" - "))
        mounted = {"cgroup": source[-1].split(","), "cgroup2": [_UNIFIED]}.get(source[0], [])
        for kind in groups.keys() & mounted:
            if groups[kind].is_relative_to(mount[3]):
                yield kind, mount[4] / groups[kind].relative_to(mount[3])


def _delegate_controllers(folder: Path) -> None:
    """Enables controllers for child groups. Version 2 requires that we first move to a child."""
    if "memory" not in _words(folder / "cgroup.subtree_control"):
        (folder / "daemon").mkdir(exist_ok=True)
        (folder / "daemon" / "cgroup.procs").write_text("0")
        wanted = {"memory", "pids"}.intersection(_words(folder / "cgroup.controllers"))
        (folder / "cgroup.subtree_control").write_text(" ".join(f"+{kind}" for kind in wanted))


def _words(file: Path) -> list[str]:
    return file.read_text().split()
