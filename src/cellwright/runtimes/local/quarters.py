"""A workspace's own folders, and the variables and view of the host that its code is given."""

import os
import shutil
import sys
from pathlib import Path

from cellwright.folder import Folder
from cellwright.runtimes.local.environment import BaseEnvironment
from cellwright.runtimes.local.interpreter import Interpreter, inspect
from cellwright.runtimes.local.plan import RELAY_PORT
from cellwright.runtimes.local.view import View
from cellwright.runtimes.seams import Launch, MachineRequest
from cellwright.runtimes.sockets import socket_folder
from cellwright.settings import configuration_file


class Quarters:
    def __init__(
        self,
        folder: Folder,
        request: MachineRequest,
        our_home: Path,
        base: BaseEnvironment,
        policy: str | None,
    ) -> None:
        state = request.state_folder
        self._members = request.members_folder
        self._policy_files = [Path(policy)] if policy else []
        self._folder = folder
        self._our_home = our_home
        self._base = base
        self._files = state / "files"
        self._home = state / "home"
        self._temporary = state / "tmp"
        self._packages = state / "packages"

    def furnish(self, python: str) -> None:
        is_new = not os.path.lexists(self._home)
        for folder in (self._files, self._home, self._temporary, self._packages):
            # Code that ran with no sandbox may have removed one, or left a link in its place.
            if folder.is_symlink():
                folder.unlink()
            folder.mkdir(parents=True, exist_ok=True)
        # Without it, matplotlib scans the fonts again in every workspace.
        if is_new and python == self._base.python:
            shutil.copytree(self._base.font_cache, self._home / ".cache" / "matplotlib")

    def variables(self, python: str) -> dict[str, str]:
        """Built from nothing, so that none of the server's variables can reach user code."""
        layer = self._packages / "current"
        return {
            "PATH": f"{layer / 'bin'}:{os.path.dirname(python)}:/usr/local/bin:/usr/bin:/bin",
            "PYTHONPATH": str(layer),
            "HOME": str(self._home),
            "TMPDIR": str(self._temporary),
            # Or the order of a set of strings would differ from kernel to kernel.
            "PYTHONHASHSEED": "0",
            "LANG": "C.UTF-8",
            # git then looks without trying to refresh its index, which is protected.
            "GIT_OPTIONAL_LOCKS": "0",
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYDEVD_DISABLE_FILE_VALIDATION": "1",
        }

    def view(self, interpreter: Interpreter, launch: Launch) -> View:
        view = View(interpreter, launch.confinement.open_network)
        view.show([self._folder.top, self._home, self._temporary], "write")
        view.show([self._packages])
        # The project's own code stays writable for work in place.
        outside = [*interpreter.sources, *map(Path, sorted(launch.files.folders))]
        view.guarded += [path for path in outside if view.access(path) is None]
        view.show_if_absent(outside)
        view.quiet.append(self._packages)
        ours = (self._our_home, socket_folder(self._our_home), configuration_file().parent)
        view.hide(sorted(folder.resolve() for folder in (*ours, Path.home())))
        if self._members and self._members.is_dir():
            view.hide([self._members])
        if self._folder.top != self._files:
            view.guard_project(self._folder)
            view.protect(self._policy_files)
        return view

    def preview(self, launch: Launch) -> View:
        """The view, without waiting for the base environment to be built."""
        return self.view(inspect(launch.python or os.path.realpath(sys.executable)), launch)


def network_variables(has_proxy: bool) -> dict[str, str]:
    """For a closed network. guest/outcome.py chooses its advice by CELLWRIGHT_NETWORK."""
    if not has_proxy:
        return {"CELLWRIGHT_NETWORK": "closed"}
    names = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
    return {"CELLWRIGHT_NETWORK": "proxy", **dict.fromkeys(names, f"http://127.0.0.1:{RELAY_PORT}")}
