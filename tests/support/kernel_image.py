"""Lays out a kernel image from this machine's programs, for a cluster that can pull none.

python kernel_image.py FOLDER
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from cellwright.runtimes.local.environment import PACKAGES

_PROGRAMS = ("sh", "bash", "cat", "cmp", "cp", "date", "flock", "ln", "ls", "rm", "seq", "setsid")
_PROGRAMS += ("sleep", "true")
# They are most of the bytes, and every node unpacks them.
_UNUSED = re.compile(r"(^|/)(tests?|debugpy|idlelib|config-[^/]*|\.\.)/|\.(opt-\d\.pyc|pyi|c|h|a)$")


def _distributions():
    found, pending = {}, list(map(Requirement, PACKAGES))
    while pending:
        need = pending.pop()
        if need.name not in found and (not need.marker or need.marker.evaluate({"extra": ""})):
            found[need.name] = metadata.distribution(need.name)
            pending += map(Requirement, found[need.name].requires or ())
    return found.values()


def _files_in(top, names):
    """By their paths below `top`."""
    for name in names:
        path = top / name
        below = [path] if path.is_file() else path.rglob("*")
        for file in filter(Path.is_file, below):
            if not _UNUSED.search(relative := str(file.relative_to(top))):
                yield relative, file


def lay_out(root):
    """Python keeps its own paths, and a virtual environment in /usr/local has the packages."""
    python, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    site = Path(sysconfig.get_path("purelib"))
    standard = _files_in(library, set(os.listdir(library)) - {"site-packages", "test"})
    tops = {file.parts[0] for known in _distributions() for file in known.files} - {".."}
    files = {
        python: python,
        **{Path("/bin", name): shutil.which(name) for name in _PROGRAMS},
        **{library / name: file for name, file in standard},
        **{Path("/usr/local/lib", library.name, site.name, n): f for n, f in _files_in(site, tops)},
    }
    binaries = [f for to, f in files.items() if to.suffix == ".so" or "bin" in to.parts]
    linked = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    needed = map(Path, re.findall(r"(/\S+) \(0x", linked))
    files |= {path: path for path in needed if not path.is_relative_to(site)}
    for target, source in files.items():
        copy = root / target.relative_to("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source, copy)
    (root / "usr/local/bin").mkdir(exist_ok=True)
    (root / "usr/local/bin/python3").symlink_to(python)
    (root / "usr/local/pyvenv.cfg").write_text(f"home = {python.parent}\n")
    (root / "etc").mkdir(exist_ok=True)
    (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\n")


if __name__ == "__main__":
    lay_out(Path(sys.argv[1]))
