"""A workspace's own folders, and the variables and view of the host that its code is given."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from cellwright.errors import Refusal
from cellwright.folder import Folder
from cellwright.guest.constants import KERNEL_VARIABLES
from cellwright.guest.syncing import make_folders
from cellwright.runtimes.api.launch import Launch
from cellwright.runtimes.api.provider import MachineRequest
from cellwright.runtimes.api.python import PythonTrust
from cellwright.runtimes.local.clean_room import CLEAN_FOLDER
from cellwright.runtimes.local.environment import BaseEnvironment
from cellwright.runtimes.local.interpreter import inspect, own_interpreter
from cellwright.runtimes.local.mounts import SandboxView
from cellwright.runtimes.local.pythons import BYTECODE, PreparedPython
from cellwright.runtimes.local.toolchains import show_toolchains, usual_path
from cellwright.runtimes.support.sockets import socket_folder
from cellwright.settings import configuration_file
from cellwright.settings.variables import CERTIFICATES, INSTALLATIONS

_IS_MAC = sys.platform == "darwin"
# Older versions of macOS have no C.UTF-8.
USUAL_LOCALE = "en_US.UTF-8" if _IS_MAC else "C.UTF-8"


class SandboxLayout:
    """Works out a launch's folders, environment variables and view."""

    def __init__(
        self, request: MachineRequest, our_home: Path, base: BaseEnvironment, policy: str | None
    ) -> None:
        state = request.state_folder
        self.folder = request.in_place or Folder(state / "files", "the workspace's folder")
        self.in_project = request.in_place is not None
        self._members = request.members_folder
        self._policy_files = [Path(policy)] if policy else []
        self._our_home = our_home
        self._base = base
        self._files = state / "files"
        self.home = state / "home"
        self._temporary = state / "tmp"
        self._packages = state / "packages"
        # A clean run leaves nothing for the next.
        self._bytecode = None if state.name == CLEAN_FOLDER else state / BYTECODE

    def make_folders(self, python: PreparedPython) -> None:
        is_new = not os.path.lexists(self._temporary)
        make_folders(self._temporary.parent)
        folders = self._files, self.home, self._temporary, self._packages
        for folder in (*folders, *self._own_bytecode(python)):
            # Code that ran with no sandbox may have removed one, or left a link in its place.
            if folder.is_symlink():
                folder.unlink()
            folder.mkdir(parents=True, exist_ok=True)
        # Without it, matplotlib scans the fonts again in every workspace.
        fonts = self.home / (".matplotlib" if _IS_MAC else ".cache/matplotlib")
        is_lacking = is_new and not (os.path.lexists(fonts) or fonts.parent.is_symlink())
        if is_lacking and python.interpreter.executable == self._base.python:
            shutil.copytree(self._base.font_cache, fonts)

    def _own_bytecode(self, python: PreparedPython) -> list[Path]:
        return [self._bytecode] if self._bytecode and python.shared_bytecode else []

    def variables(
        self, python: PreparedPython, launch: Launch, view: SandboxView | None
    ) -> dict[str, str]:
        """The code's environment. Of the client's, only the launch's. No sandbox, no `view`."""
        layer, given = self._packages / "current", launch.environment
        programs = [layer / "bin", os.path.dirname(python.interpreter.executable)]
        programs += [*_shown(given.get("PATH", ""), view), *usual_path()]
        modules = python.startup, layer, given.get("PYTHONPATH"), python.kernel_packages
        variables = {
            **KERNEL_VARIABLES,
            "LANG": USUAL_LOCALE,
            # git then looks without trying to refresh its index, which is protected.
            "GIT_OPTIONAL_LOCKS": "0",
            "PYDEVD_DISABLE_FILE_VALIDATION": "1",
            **{name: value for name, value in given.items() if _is_usable(name, value, view)},
            "PATH": os.pathsep.join(dict.fromkeys(map(str, programs))),
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, modules))),
            "HOME": str(self.home),
            "TMPDIR": str(self._temporary),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        if launch.python and (environment := python.interpreter.environment):
            is_virtual = (environment / "pyvenv.cfg").exists()
            variables["VIRTUAL_ENV" if is_virtual else "CONDA_PREFIX"] = str(environment)
        if python.kernel_packages:
            variables["CELLWRIGHT_KERNEL_PACKAGES"] = str(python.kernel_packages)
        if python.shared_bytecode:
            folders = python.shared_bytecode, *self._own_bytecode(python)
            variables["CELLWRIGHT_BYTECODE"] = "\n".join(map(str, folders))
        return variables

    def view(self, python: PreparedPython, launch: Launch) -> SandboxView:
        interpreter, root = python.interpreter, launch.trust.root
        view = SandboxView(interpreter, launch.confinement.open_network)
        view.files = launch.files
        # The supervisor of an interpreter that code could have changed runs on ours.
        added = [*python.additions, *own_interpreter().installation * interpreter.is_in_project]
        view.show_if_absent(added)
        view.show([self.folder.top, self.home, self._temporary], "write")
        view.show(self._own_bytecode(python), "write")
        view.show([self._packages])
        # The project's own code stays writable for work in place.
        outside = [*interpreter.sources, *map(Path, sorted(launch.files.folders))]
        for path in (Path(os.path.realpath(path)) for path in outside):
            # The rules for secret files are written from the root.
            is_rooted = root and path.is_relative_to(root) and not self.home.is_relative_to(root)
            guarded = root if root and is_rooted else path
            if view.access(path) is None and guarded not in view.guarded:
                view.guarded.append(guarded)
        view.show_if_absent(outside)
        view.show_if_absent(certificates := list(_certificates(launch.environment)))
        view.quiet += [self._packages, *added, *certificates]
        if interpreter.is_in_project:
            view.protect(filter(None, [interpreter.environment]))
            # Where they lead is checked at each start, so code gains nothing by replacing one.
            for link in view.replaceable_links():
                del view.links[link]
        ours = (self._our_home, socket_folder(self._our_home), configuration_file().parent)
        view.private += [folder.resolve() for folder in ours]
        view.hide(sorted(view.private))
        # The root and a team's, unless that is a folder such as /, which holds the system too.
        roots = root, self._members and self._members.parent
        view.private += [one for one in roots if one and not view.home.is_relative_to(one)]
        view.private += filter(None, [self._members])
        show_toolchains(view, launch.environment)
        if self._members and self._members.is_dir():
            view.hide([self._members])
        if self.folder.top != self._files:
            view.guard_project(self.folder)
            view.protect(self._policy_files)
        return view

    def preview(self, launch: Launch, trust: PythonTrust) -> SandboxView:
        """The view, without waiting for the base environment to be built."""
        interpreter = own_interpreter()
        # One that cannot be used is refused when code is to run, and no earlier.
        with suppress(Refusal):
            interpreter = inspect(launch.python, trust) if launch.python else interpreter
        return self.view(PreparedPython(interpreter), launch)


def _shown(search_path: str, view: SandboxView | None) -> Iterator[str]:
    for folder in filter(os.path.isabs, search_path.split(os.pathsep)):
        if view is None:
            yield folder
        elif view.shows(real := Path(os.path.realpath(folder))):
            yield folder if view.shows(Path(folder)) else str(real)


def _is_usable(name: str, value: str, view: SandboxView | None) -> bool:
    """False for a JAVA_HOME or the like that code cannot see, and that would hide the system's."""
    if view is None or name not in INSTALLATIONS or not os.path.isabs(value):
        return True
    return any(view.shows(Path(os.path.realpath(f"{value}/{part}"))) for part in ("", "bin"))


def _certificates(variables: Mapping[str, str]) -> Iterator[Path]:
    """The files of the authorities that the client trusts, unless one holds a key too."""
    for named in {Path(variables.get(name, "")) for name in CERTIFICATES}:
        if named.is_absolute() and not named.is_relative_to("/etc/ssl/certs"):
            # OpenSSL finds those in a folder by their hashes.
            for path in named.glob("????????.[0-9]") if named.is_dir() else [named]:
                with suppress(OSError):
                    if path.is_file() and b"PRIVATE KEY" not in path.read_bytes():
                        yield path
