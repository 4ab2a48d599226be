"""The guarantees that a local launch gets, and its sandbox in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cellwright.runtimes.api.sandbox import BUDGETS, Enforcement, Guarantee
from cellwright.runtimes.local.cgroups import writable_parents
from cellwright.runtimes.local.sandbox_selection import SandboxLevel
from cellwright.text import some


@dataclass(frozen=True)
class Assessment:
    """What one kind of launch gets from the sandbox that works here."""

    sandbox: str
    guarantees: Mapping[Guarantee, Enforcement]
    is_fallback: bool = True


def assess(
    level: SandboxLevel,
    open_network: bool = False,
    exposed: Sequence[Path] = (),
    in_project: bool = False,
) -> Assessment:
    sandbox, has_cgroups = level.sandbox, bool(writable_parents())
    is_closed = bool(sandbox) and not open_network
    given = {
        Guarantee.TIME_LIMITS: True,
        Guarantee.CLEAN_ENVIRONMENT: True,
        Guarantee.FILE_ISOLATION: bool(sandbox) and not exposed,
        Guarantee.NETWORK_ISOLATION: is_closed,
        Guarantee.NETWORK_ALLOWLIST: is_closed and bool(sandbox and sandbox.has_proxy),
    }
    guarantees: dict[Guarantee, Enforcement] = {
        name: "enforced" if is_given else "absent" for name, is_given in given.items()
    }
    guarantees[Guarantee.MEMORY_LIMIT] = "enforced" if has_cgroups else "sampled"
    guarantees |= dict.fromkeys(BUDGETS, "sampled")
    if in_project:
        is_masked = bool(sandbox and sandbox.can_mask)
        is_guarded = is_masked or not level.watcher_failure
        guarantees[Guarantee.GUARDED_FILES] = "watched" if is_guarded else "absent"
    parts = [str(level)]
    if level.watcher_failure:
        parts.append(f"no file watcher, as {level.watcher_failure}")
    if exposed:
        parts.append(f"it cannot protect {some([str(path) for path in exposed], 3)}")
    parts.append("a memory limit uses cgroups" if has_cgroups else "no cgroups, so psutil samples")
    return Assessment("; ".join(parts), guarantees, not (sandbox and sandbox.is_best))


def not_checked() -> Assessment:
    return Assessment(
        "not checked yet; the first run does that", assess(SandboxLevel(None)).guarantees
    )
