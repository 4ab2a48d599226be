"""Runs uv or pip for one layer of packages, on the machine that holds it.

A layer is a folder of generations, and a link named `current` to one of them. The daemon runs this
for local workspaces, and the remote worker for others.
"""

from __future__ import annotations

import contextlib
import csv
import importlib.util
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cellwright.errors import Refusal
from cellwright.folder import remove_tree

_KERNEL_MODULES = ("ipykernel", "IPython", "jupyter_client", "zmq")
_OTHER_SOURCES = re.compile(
    r"(UV|PIP)_(INDEX|INDEX_URL|DEFAULT_INDEX|EXTRA_INDEX_URL|FIND_LINKS|NO_INDEX|CONFIG_FILE"
    r"|TORCH_BACKEND)"
)
_UNREACHABLE = re.compile(
    r"failed to fetch|error sending request|Retrying \(|connection (?:refused|error)|No space left"
    r"|\b(?:401|403|50[0-4]) (?:\w+ Error|Unauthorized|Forbidden|Bad|Service|Gateway)",
    re.I,
)
_SHEBANG = re.compile(rb"\A#!(?:/bin/sh\n'''exec' .*\n' '''|/.*/(?:python|pypy)[\d.]*t?)\n")
_WHEELS_ONLY = "--only-binary=:all:"


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def current_generation(folder: Path) -> str | None:
    try:
        return os.readlink(folder / "current")
    except OSError:
        return None


class Installer:
    """Performs one step of an install. Its methods take and give JSON, and all but `stop` block."""

    def __init__(
        self,
        folder: Path,
        python: list[str],
        uv: str | None,
        variables: Mapping[str, str],
        index_url: str | None,
        target_options: Sequence[str] = (),
    ) -> None:
        """`target_options` are uv's, for a layer that another machine's Python is to use."""
        self._target_options = target_options
        self._folder = folder
        self._python = python
        self._uv = uv
        self._variables = {"UV_SYSTEM_CERTS": "1", **variables, "NO_COLOR": "1"}
        if index_url:
            kept = {k: v for k, v in self._variables.items() if not _OTHER_SOURCES.fullmatch(k)}
            # In variables, as other users can read a command line. A configuration file can add
            # indexes that neither tool lets us take away, so none is read.
            for_uv = {"UV_NO_CONFIG": "1", "UV_INDEX_URL": index_url}
            for_pip = {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": index_url}
            self._variables = {**kept, **for_uv, **for_pip}
        self._process: subprocess.Popen[str] | None = None
        self._is_stopped = False
        self._starting = threading.Lock()

    def stop(self) -> None:
        with self._starting, contextlib.suppress(ProcessLookupError):
            self._is_stopped = True
            if self._process and self._process.returncode is None:
                os.killpg(self._process.pid, signal.SIGKILL)

    def list_packages(self, script: str, generation: str) -> dict[str, Any]:
        stdout = self._run([*self._python, "-c", script, str(self._folder / generation)])[0]
        found = json.loads(stdout.splitlines()[-1])
        return {**found, "generation": current_generation(self._folder)}

    def resolve(
        self,
        requirements: list[str],
        constraints: list[str],
        upgrades: list[str],
        installed: dict[str, str],
    ) -> list[dict[str, Any]]:
        """The pins to add to what is `installed`, given as METADATA by the name of its folder.

        The resolver sees a folder with that metadata alone. So it keeps what is there, even what
        no index has, and is never pointed at a place where a package's code could run.
        """
        with self._scratch() as scratch:
            stubs = scratch / "installed"
            for name, metadata in installed.items():
                (stubs / name).mkdir(parents=True)
                (stubs / name / "METADATA").write_text(metadata, encoding="utf-8")
            wanted = [
                *("--dry-run", _WHEELS_ONLY),
                *("-r", _listing(scratch / "wanted.txt", requirements)),
                *("-c", _listing(scratch / "constraints.txt", constraints)),
            ]
            if self._uv:
                return self._resolve_with_uv(wanted, upgrades, stubs)
            return self._resolve_with_pip([*wanted, "--upgrade"] if upgrades else wanted, stubs)

    def _resolve_with_uv(
        self, wanted: list[str], upgrades: list[str], stubs: Path
    ) -> list[dict[str, Any]]:
        wanted += [f"--upgrade-package={name}" for name in upgrades]
        plan = self._run_uv("install", "--target", str(stubs), *wanted)[1]
        if not (pins := re.findall(r"^ \+ (\S+==\S+)", plan, re.M)):
            return []
        listing = _listing(stubs.with_name("pins.txt"), pins)
        options = ("--no-deps", "--generate-hashes", "--no-header", "--no-annotate", _WHEELS_ONLY)
        lock = self._run_uv("compile", listing, *options)[0].replace("\\\n", " ")
        return [
            {"name": name, "version": version, "sha256": re.findall(r"sha256:(\w+)", rest)}
            for name, version, rest in re.findall(r"^([\w.-]+)==(\S+)(.*)", lock, re.M)
        ]

    def _resolve_with_pip(self, wanted: list[str], stubs: Path) -> list[dict[str, Any]]:
        report = stubs.with_name("report.json")
        self._run_pip("--report", str(report), *wanted, PYTHONPATH=str(stubs))
        pins = []
        for item in json.loads(report.read_text(encoding="utf-8"))["install"]:
            name, version = _normalised(item["metadata"]["name"]), item["metadata"]["version"]
            if item.get("is_direct"):
                raise Refusal("invalid_input", f"{name} is required by URL, not from the index")
            hashes = json.dumps(item["download_info"].get("archive_info"))
            sha256 = re.findall(r"sha256\W+([0-9a-f]{64})", hashes)[:1]
            pins.append({"name": name, "version": version, "sha256": sha256})
        return pins

    def build(
        self,
        generation: str,
        hashed_lines: list[str],
        kept: list[str],
        scripts_python: str | None = None,
        is_kernel: bool = False,
    ) -> None:
        """A new generation, of these wheels and the current one's distributions in `kept`.

        Its scripts run on `scripts_python`, if that is not the Python that installs them.
        """
        with self._scratch() as scratch:
            target = scratch / "layer"
            target.mkdir()
            options = [
                *("--target", str(target), "--no-deps", "--require-hashes", _WHEELS_ONLY),
                *("-r", _listing(scratch / "lock.txt", hashed_lines)),
            ]
            if hashed_lines and self._uv:
                # An edit to a hard link would reach uv's cache, and every later install.
                compiling = [] if self._target_options else ["--compile-bytecode"]
                self._run_uv("install", *options, "--link-mode=copy", *compiling)
            elif hashed_lines:
                self._run_pip("--no-user", *options)
            if scripts_python:
                _point_scripts(target / "bin", scripts_python)
            for path in () if is_kernel else target.iterdir():
                if path.name.partition(".")[0] in _KERNEL_MODULES and "-" not in path.name:
                    raise Refusal(
                        "invalid_input", f"A wheel would replace the kernel's {path.name}"
                    )
            if kept:
                carry_over(self._folder / "current", target, kept)
            target.rename(self._folder / generation)

    def activate(self, generation: str | None) -> None:
        """Makes a generation current, and removes the others. With None, the layer is empty."""
        if generation:
            link = self._folder / f"{generation}.link"
            link.symlink_to(generation)
            link.replace(self._folder / "current")
        for path in self._folder.glob("*"):
            if not generation or path.name not in (generation, "current"):
                with contextlib.suppress(OSError):
                    (remove_tree if path.is_dir() and not path.is_symlink() else os.unlink)(path)

    @contextlib.contextmanager
    def _scratch(self) -> Iterator[Path]:
        self._folder.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix="scratch-", dir=self._folder))
        try:
            yield scratch
        finally:
            remove_tree(scratch)

    def _run_uv(self, verb: str, *arguments: str) -> tuple[str, str]:
        assert self._uv
        python = ("--python", self._python[0], "--no-python-downloads", *self._target_options)
        return self._run([self._uv, "pip", verb, *python, "--no-progress", *arguments])

    def _run_pip(self, *arguments: str, **variables: str) -> None:
        quiet = ("--quiet", "--no-input", "--disable-pip-version-check", "--retries=2")
        self._run([*self._python, *_pip(), "install", *quiet, *arguments], **variables)

    def _run(self, command: list[str], **variables: str) -> tuple[str, str]:
        with self._starting:
            if self._is_stopped:
                raise Refusal("runtime_unavailable", "The install was stopped")
            process = self._process = subprocess.Popen(
                command,
                # uv obeys a uv.toml in its working folder or above. Only the user's own may count.
                cwd="/",
                env={**self._variables, **variables},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            )
        stdout, stderr = process.communicate()
        if process.returncode:
            raise _failure(stderr or stdout or f"The installer ended with {process.returncode}")
        return stdout, stderr


def _failure(stderr: str) -> Refusal:
    lines = [line for line in stderr.splitlines() if not line.startswith("Using ")]
    text = " ".join(re.sub("[×╰─▶├│]", " ", " ".join(lines)).split())
    return Refusal("runtime_unavailable" if _UNREACHABLE.search(text) else "invalid_input", text)


def _point_scripts(folder: Path, python: str) -> None:
    start = f"#!{python}\n"
    if len(os.fsencode(start)) > 127 or " " in python:
        start = f"#!/bin/sh\n'''exec' {shlex.quote(python)} \"$0\" \"$@\"\n' '''\n"
    for script in folder.glob("*"):
        if script.is_file() and not script.is_symlink():
            content = script.read_bytes()
            if old := _SHEBANG.match(content):
                script.write_bytes(os.fsencode(start) + content[old.end() :])


def _pip() -> list[str]:
    if importlib.util.find_spec("pip"):
        return ["-m", "pip"]
    # An environment that uv made has no pip, but its Python comes with one.
    for wheel in Path(os.__file__).parent.glob("ensurepip/_bundled/pip-*.whl"):
        return [str(wheel / "pip")]
    raise Refusal("runtime_unavailable", "That machine has neither uv nor pip, and needs one")


def _listing(path: Path, lines: list[str]) -> str:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    # As a URL, since uv splits the name of a constraints file at spaces.
    return path.as_uri()


def carry_over(old: Path, new: Path, kept: list[str]) -> None:
    """Links the files of the distributions that stay. RECORD only ever chooses among them."""
    dropped: set[str] = set()
    shared: set[str] = set()
    for record in old.glob("*.dist-info/RECORD"):
        stays = _normalised(record.parent.name.partition("-")[0]) in kept
        for row in filter(None, csv.reader(record.read_text("utf-8", "replace").splitlines())):
            # pip records a script as if the layer were a site-packages.
            (shared if stays else dropped).add(re.sub(r"^(\.\./)+", "", row[0]))
    dropped -= shared
    for parent, _folders, names in os.walk(old):
        for name in names:
            path = os.path.relpath(os.path.join(parent, name), old)
            source = re.sub(r"__pycache__/([^/.]+)\.[^/]*pyc$", r"\1.py", path)
            if source not in dropped and not os.path.lexists(new / path):
                (new / path).parent.mkdir(parents=True, exist_ok=True)
                _link(old / path, new / path)


def _link(source: Path, target: Path) -> None:
    if not source.is_symlink():
        try:
            os.link(source, target)
        except OSError:
            shutil.copy2(source, target)
