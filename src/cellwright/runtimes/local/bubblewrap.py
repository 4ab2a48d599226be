"""The bubblewrap sandbox: namespaces of its own for files, processes and the network."""

import os
import re
import shutil
import stat
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from cellwright.guest.watcher.gateway import resolver
from cellwright.runtimes.local.cgroups import MOST_TASKS
from cellwright.runtimes.local.launch_plan import LaunchPlan
from cellwright.runtimes.local.mounts import Access, SandboxView, gpu_devices

_TMP = Path("/tmp")


class Bubblewrap:
    """Builds the `bwrap` command line for a view."""

    has_own_network = True
    is_best = True
    # It can put a mount over a single file.
    can_mask = True
    allows_the_rest = False

    def __init__(self) -> None:
        if not (program := shutil.which("bwrap")):
            raise OSError("bwrap is not installed")
        self._program = program
        usage = subprocess.run([program, "--help"], capture_output=True, text=True, check=False)
        self._options = set(usage.stdout.split())
        self.can_size_folders = "--size" in self._options

    def description(self, is_watched: bool) -> str:
        if is_watched:
            return "bubblewrap"
        return "bubblewrap (only clients that honour HTTPS_PROXY reach an allowed host)"

    def exposed(self, view: SandboxView) -> list[Path]:
        """What the view would keep from code, and this sandbox cannot."""
        return view.replaceable_links()

    def command(self, plan: LaunchPlan, view: SandboxView, command: Sequence[str]) -> list[str]:
        """The whole command line, supervisor included."""
        # No --die-with-parent, as a kernel outlives its daemon. As process 1, the supervisor cannot
        # be stopped from inside, and its end is the end of everything there.
        options = ["--unshare-all", "--unshare-user", "--as-pid-1", "--new-session"]
        options += ["--cap-drop", "ALL", "--chdir", str(plan.working_folder)]
        options += ["--share-net"] if view.open_network else []
        options += ["--disable-userns"] if "--disable-userns" in self._options else []
        mounts = [word for mount in self._mounts(plan, view) for word in mount]
        supervisor = plan.supervised(command, MOST_TASKS if _counts_tasks_by_namespace() else 0)
        return [self._program, *options, *map(str, mounts), "--", *supervisor]

    def _mounts(self, plan: LaunchPlan, view: SandboxView) -> Iterator[Sequence[object]]:
        sized = ("--size", plan.shared_memory_bytes) if self.can_size_folders else ()
        yield "--proc", "/proc"
        for path in _kernel_controls():
            yield "--ro-bind", path, path
        yield "--dev", "/dev", *sized, "--tmpfs", "/dev/shm"
        for device in gpu_devices():
            yield "--dev-bind", device, device
        if any(path.is_relative_to(_TMP) for path in (*view.rules, *view.links)):
            # Mount points must not be made in a folder where earlier code could leave links.
            yield *sized, "--tmpfs", _TMP
        else:
            yield "--bind", plan.environment["TMPDIR"], _TMP
        rules = dict.fromkeys(_parents_of_exceptions(view), "write") | view.watched | view.rules
        for path, access in sorted(rules.items()):
            if access == "hidden":
                yield "--tmpfs", path
            elif (access, view.around(path)) != ("read", "read"):
                yield self._bind(plan, path, access, view.around(path))
        for number, (path, content) in enumerate(view.masks.items()):
            mask = plan.run_folder / f"mask-{number}"
            mask.write_bytes(content or b"")
            mask.chmod(0 if content is None else 0o400)
            yield "--ro-bind", mask, path
        for link, target in view.links.items():
            if view.around(link) in (None, "hidden"):
                yield "--symlink", target, link
        for name, text in _identity(plan, view).items():
            (plan.scripts / name).write_text(text)
            yield "--ro-bind", plan.scripts / name, f"/etc/{name}"
        hidden = [folder for folder, access in rules.items() if access == "hidden"]
        for folder in (*hidden, "/dev", "/"):
            yield "--remount-ro", folder

    def _bind(
        self, plan: LaunchPlan, path: Path, access: str, around: Access | None
    ) -> Sequence[object]:
        option = "--bind" if access == "write" else "--ro-bind"
        if around != "write" or f"{option}-fd" not in self._options:
            return option, path, path
        # Code that is running in the same folder could swap it for a link meanwhile.
        descriptor = plan.inherit(os.open(path, os.O_PATH | os.O_NOFOLLOW))
        is_link = stat.S_ISLNK(os.fstat(descriptor).st_mode)
        if is_link or os.readlink(f"/proc/self/fd/{descriptor}") != str(path):
            raise OSError(f"{path} was replaced while the sandbox was being set up")
        return f"{option}-fd", descriptor, path


def _parents_of_exceptions(view: SandboxView) -> Iterator[Path]:
    """The folders to bind, since renaming one would move a path from under its rule."""
    for path in view.exceptions():
        for folder in path.parents:
            if view.access(folder) == "write":
                folder.mkdir(parents=True, exist_ok=True)
                yield folder


def _kernel_controls() -> Iterator[Path]:
    """The parts of /proc to make read-only, as root may write them without any capability.

    The rest of /proc stays writable, because CUDA names its threads there.
    """
    if os.getuid() == 0:
        for path in Path("/proc").glob("[a-z]*"):
            mode = path.lstat().st_mode
            if stat.S_ISDIR(mode) or (stat.S_ISREG(mode) and mode & stat.S_IWUSR):
                yield path


def _identity(plan: LaunchPlan, view: SandboxView) -> dict[str, str]:
    """The files for the sandbox's /etc. Without them, getpass.getuser() and `localhost` fail."""
    user, group = os.getuid(), os.getgid()
    files = {
        "passwd": f"cellwright:x:{user}:{group}::{plan.environment['HOME']}:/bin/sh\n",
        "group": f"cellwright:x:{group}:\n",
    }
    if not view.open_network:
        files["hosts"] = f"127.0.0.1 localhost {os.uname().nodename}\n::1 localhost\n"
        files["nsswitch.conf"] = "passwd: files\ngroup: files\nhosts: files\n"
    if plan.has_gateway:
        files["nsswitch.conf"] = "passwd: files\ngroup: files\nhosts: files dns\n"
        files["resolv.conf"] = f"nameserver {resolver.ADDRESS}\noptions ndots:0\n"
    return files


def _counts_tasks_by_namespace() -> bool:
    """Whether Linux is 5.14 or newer. Older ones count all the user's processes in the limit."""
    return [int(part) for part in re.findall(r"\d+", os.uname().release)[:2]] >= [5, 14]
