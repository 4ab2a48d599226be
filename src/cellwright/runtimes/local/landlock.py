"""The sandbox for where user namespaces are refused. guest/launch/landlock.py applies it."""

from collections.abc import Sequence
from pathlib import Path

from cellwright.guest.file_rules import is_environment
from cellwright.guest.launch.landlock import SCOPED_VERSION, version
from cellwright.runtimes.local.launch_plan import LaunchPlan
from cellwright.runtimes.local.mounts import SandboxView, gpu_devices

# DuckDB aborts if it can see the files of its cgroup, and not read them.
_READ = ("/proc", "/sys/fs/cgroup", "/etc/passwd", "/etc/group", "/etc/nsswitch.conf")
_USE = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")


class Landlock:
    """Builds the command line that confines a command with Landlock and seccomp."""

    has_own_network = False
    is_best = False
    can_mask = False
    allows_the_rest = False

    def description(self, is_watched: bool) -> str:
        unwatched = "no GPU; no single host can be allowed; your files' modes can be changed; "
        signals = "" if version() >= SCOPED_VERSION else "; your processes can be signalled"
        return (
            f"Landlock and seccomp (weaker: {'' if is_watched else unwatched}code can start no "
            f"TCP server; command lines are visible; /dev/shm is shared{signals})"
        )

    def exposed(self, view: SandboxView) -> list[Path]:
        """The paths that Landlock cannot protect, as a right to a folder covers all in it."""
        paths = *view.exceptions(), *view.replaceable_links()
        return [path for path in paths if not _is_in_environment(path)]

    def command(self, plan: LaunchPlan, view: SandboxView, command: Sequence[str]) -> list[str]:
        grants = [f"{access}:{path}" for path, access in view.rules.items() if access != "hidden"]
        grants += [f"read:{path}" for path in _READ]
        grants += [f"use:{path}" for path in (*_USE, *gpu_devices())]
        network = "open" if view.open_network else "relayed" if plan.has_gateway else "closed"
        grants.append("share:/dev/shm")
        unix = "watched" if plan.has_watched_sockets else "none"
        confined = [*plan.script("launch.landlock"), network, unix, *grants, "--", *command]
        # The supervisor stays outside, and so out of the command's reach.
        return plan.supervised(confined)

    def watcher_options(self, view: SandboxView) -> dict[str, list[str]]:
        """The arguments of the watcher's `LandlockGuard`."""
        readable = [str(path) for path, access in view.rules.items() if access != "hidden"]
        writable = [str(path) for path, access in view.rules.items() if access == "write"]
        return {
            "readable": [*readable, *map(str, view.links), *_READ],
            "writable": [*writable, *_USE, "/dev/shm"],
        }


def _is_in_environment(path: Path) -> bool:
    """Whether the path is in an environment, which counts among a project's protected files."""
    return any(is_environment(str(folder)) for folder in (path, *path.parents))
