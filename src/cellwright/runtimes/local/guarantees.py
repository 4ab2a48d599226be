"""What a local launch is given, in the words of the status."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cellwright.runtimes.api.sandbox import Enforcement
from cellwright.runtimes.local.cgroups import writable_parents
from cellwright.runtimes.local.sandbox_selection import Level
from cellwright.text import some


@dataclass(frozen=True)
class Assessment:
    sandbox: str
    guarantees: Mapping[str, Enforcement]


def assess(
    level: Level, open_network: bool = False, exposed: Sequence[Path] = (), in_project: bool = False
) -> Assessment:
    sandbox, has_cgroups = level.sandbox, bool(writable_parents())
    is_closed = bool(sandbox) and not open_network
    given = {
        "time limits": True,
        "clean environment": True,
        "file isolation": bool(sandbox) and not exposed,
        "network isolation": is_closed,
        "network allowlist": is_closed and bool(sandbox and sandbox.has_proxy),
    }
    guarantees: dict[str, Enforcement] = {
        name: "enforced" if is_given else "absent" for name, is_given in given.items()
    }
    guarantees["memory limit"] = "enforced" if has_cgroups else "sampled"
    guarantees |= dict.fromkeys(("cpu budget", "gpu budget", "disk budget"), "sampled")
    if in_project:
        is_masked = bool(sandbox and sandbox.can_mask)
        is_guarded = is_masked or not level.watcher_failure
        guarantees["secret and protected files"] = "watched" if is_guarded else "absent"
    parts = [str(level)]
    if level.watcher_failure:
        parts.append(f"no file watcher, as {level.watcher_failure}")
    if exposed:
        parts.append(f"it cannot protect {some([str(path) for path in exposed], 3)}")
    parts.append("a memory limit uses cgroups" if has_cgroups else "no cgroups, so psutil samples")
    return Assessment("; ".join(parts), guarantees)


def not_checked() -> Assessment:
    return Assessment("not checked yet; the first run does that", assess(Level(None)).guarantees)
