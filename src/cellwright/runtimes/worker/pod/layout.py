"""The pod's folders, and what code in it is given: its variables and its rights."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

from cellwright.folder import remove_tree
from cellwright.guest.constants import KERNEL_VARIABLES
from cellwright.runtimes.worker import disk

TOP = Path("/workspace")
# Code may read `scripts`, and nothing else of `_OURS`.
_OURS = TOP / "cellwright"
SCRIPTS, SOCKETS = _OURS / "scripts", _OURS / "sockets"
_SHARED = ("/tmp", "/dev")

# Why Landlock cannot be used here, if it cannot.
sandbox_failure: str | None = None


def initialize(scripts: dict[str, str]) -> None:
    """Sets up the pod's folders, also after a container restart, which keeps the volumes."""
    global sandbox_failure
    if importlib.util.find_spec("ipykernel") is None:
        raise ModuleNotFoundError("No module named 'ipykernel'")
    disk.initialize(str(TOP), "files", _OURS.name)
    for folder in (SCRIPTS, SOCKETS):
        folder.mkdir()
    for name, source in scripts.items():
        (SCRIPTS / f"{name}.py").write_text(source, encoding="utf-8")
    # What is left there would count against the memory limit.
    for path in Path("/dev/shm").glob("*"):
        with contextlib.suppress(OSError):
            remove_tree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    probe = [sys.executable, "-I", "-S", "-c", "import socket; socket.socket()"]
    trial = subprocess.run(confined(probe, False, False), capture_output=True, text=True)
    if "[Errno 95]" not in trial.stderr:
        sandbox_failure = (trial.stderr.strip().splitlines() or ["it let a socket be made"])[-1]


def place(is_clean: bool) -> Path:
    """The folder that holds `files`, `home` and `tmp`."""
    return disk.clean_room if is_clean else TOP


def layers(is_clean: bool) -> Path:
    return place(is_clean) / "packages"


def script(name: str) -> list[str]:
    return [sys.executable, "-I", "-S", "-B", str(SCRIPTS / f"{name}.py")]


def _writable(is_clean: bool) -> list[Path]:
    own = [place(is_clean) / name for name in ("files", "home", "tmp")]
    return own if is_clean else [*own, disk.cache_staging]


def make_folders(is_clean: bool) -> None:
    """Makes the folders first, as Landlock can give a right only to what exists."""
    for folder in (*_writable(is_clean), layers(is_clean)):
        folder.mkdir(parents=True, exist_ok=True)


def confined(command: list[str], is_clean: bool, open_network: bool) -> list[str]:
    image = [path for path in Path("/").iterdir() if path != TOP]
    grants = [f"read:{path}" for path in (*image, SCRIPTS, layers(is_clean))]
    grants += [f"write:{path}" for path in (*_writable(is_clean), *_SHARED)]
    # CUDA names its threads there, in any process. Landlock still guards others' memory.
    grants.append("use:/proc")
    network = "open" if open_network else "closed"
    return [*script("landlock"), network, "alone", *grants, "--", *command]


def has_shared_files() -> bool:
    """Whether a clean run could find something that the workspace's own code has left."""
    return bool(os.listdir("/tmp"))


def variables(is_clean: bool) -> dict[str, str]:
    """The environment for code. The image's own variables stay, as CUDA and conda need them."""
    given = {k: v for k, v in os.environ.items() if not k.startswith("KUBERNETES_")}
    layer, home = layers(is_clean) / "current", place(is_clean) / "home"

    def before(name: str, *folders: object) -> str:
        return os.pathsep.join(filter(None, [*map(str, folders), given.get(name)]))

    return {
        # The pod's user may have no name in the image.
        "LANG": "C.UTF-8",
        "USER": "cellwright",
        **given,
        "PATH": before("PATH", layer / "bin", os.path.dirname(sys.executable)),
        "PYTHONPATH": before("PYTHONPATH", layer),
        "HOME": str(home),
        "IPYTHONDIR": str(home / ".ipython"),
        "TMPDIR": str(place(is_clean) / "tmp"),
        **KERNEL_VARIABLES,
        "PYDEVD_DISABLE_FILE_VALIDATION": "1",
    }
