"""Finds the folders that a Python needs, without running any code from its site-packages.

One that the root holds or leads to is only read, and what it says about itself is checked.
"""

import ast
import fnmatch
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

from cellwright.guest.file_rules import is_environment
from cellwright.runtimes.api.python import BrokenPython, PythonNotAllowed, PythonTrust
from cellwright.runtimes.support.python_locations import is_usual_installation, steps_to
from cellwright.text import shorten

_DESCRIBE_ITSELF = (
    "import json, sys; "
    "print(json.dumps([sys.executable, sys.base_prefix, sys.path, sys.version_info[:2]]))"
)
_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")
_PROGRAM = re.compile(r"(python|pypy)[\d.]*t?")
_OLDEST = (3, 9)
_LARGEST_TEXT_BYTES = 1_000_000


@dataclass(frozen=True)
class Interpreter:
    """A Python, and the folders that it needs."""

    # What a shim such as pyenv's leads to.
    executable: str
    version: str
    installation: tuple[Path, ...]
    # Its virtual or conda environment.
    environment: Path | None = None
    sites: tuple[Path, ...] = ()
    # Those of editable installs, and those that would be if a person allowed them.
    sources: tuple[Path, ...] = ()
    withheld: tuple[Path, ...] = ()
    # The same Python, with nothing on its path that code could write. The host may run it.
    plain: str | None = None
    is_in_project: bool = False
    lacks_bytecode: bool = False


def own_interpreter() -> Interpreter:
    return _installation_of(os.path.realpath(sys.executable))


def inspect(python: str, trust: PythonTrust | None = None) -> Interpreter:
    """Describes a Python. With no `trust`, it is taken to be ours or a person's own."""
    root = trust.root if trust else None
    if not os.path.isfile(python):
        is_link = os.path.islink(python)
        what = f"leads to {os.path.realpath(python)}, which is gone" if is_link else "is missing"
        raise BrokenPython(f"{_short(python, root)} {what}.")
    if not (trust and root):
        return _with_packages(_installation_of(python), None)
    prefix = Path(os.path.realpath(Path(python).parent.parent))
    if prefix.name == ".venv" and not is_environment(str(prefix)):
        raise BrokenPython(f"{_short(prefix, root)} has no pyvenv.cfg.")
    place = prefix if is_environment(str(prefix)) else Path(os.path.realpath(python))
    is_led = _passes(root, Path(python).parent if place == prefix else Path(python))
    is_chosen = python == trust.configured and not is_led
    if not (is_chosen or _PROGRAM.fullmatch(os.path.basename(python))):
        raise BrokenPython(f"{_short(python, root)} is not named like a Python.")
    if not (is_chosen or place.is_relative_to(root) or str(place) in trust.allowed()):
        raise PythonNotAllowed(place)
    home = _configuration(prefix).get("home") or "/"
    if any(_passes(root, Path("/", path)) for path in (python, home)):
        found = _read(python, prefix, trust, root)
    else:
        found = _installation_of(python)
    if tuple(map(int, found.version.split("."))) < _OLDEST:
        raise BrokenPython(f"{_short(python, root)} is Python {found.version}, older than 3.9.")
    return _with_packages(found, None if is_chosen else root)


def _passes(root: Path, path: Path) -> bool:
    return any(step.is_relative_to(root) for step in steps_to(path))


def _short(path: str | Path, root: Path | None) -> str:
    return str(path).removeprefix(f"{root}/")


def _installation_of(python: str) -> Interpreter:
    """Describes a trusted Python by running it on the host."""
    executable, base, library, version = _ask(python, os.path.realpath(python))
    prefix, real = Path(executable).parent.parent, os.path.realpath(executable)
    is_virtual = (prefix / "pyvenv.cfg").exists()
    settings = _configuration(prefix)
    prefixes = [prefix, Path(base)] if is_virtual else [Path(base)]
    in_use = prefixes[:1] if is_virtual and not _sees_base(settings) else prefixes
    plain = _base_program(Path(executable), prefix, settings) if is_virtual else Path(real)
    return Interpreter(
        executable,
        version,
        (Path(executable), *map(Path, library), *(p for one in prefixes for p in _parts(one))),
        prefixes[0] if is_environment(str(prefixes[0])) else None,
        tuple(site for one in in_use for site in _sites(one)),
        plain=str(plain) if plain and not _has_sources(Path(base)) else None,
        lacks_bytecode="uv" in settings,
    )


@cache
def _ask(python: str, target: str) -> tuple[str, str, list[str], str]:
    """Asks a Python about itself. `target` keys the cache, as a venv can be remade on another."""
    try:
        answer = subprocess.run(
            [python, "-I", "-S", "-c", _DESCRIBE_ITSELF],
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
            check=True,
        )
        executable, base, library, (major, minor) = json.loads(answer.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.SubprocessError) as error:
        cause = shorten(str(error), 200) if isinstance(error, OSError) else "it is no Python"
        raise BrokenPython(f"{python} could not be started: {cause}.") from error
    return executable, base, library, f"{major}.{minor}"


def _read(python: str, prefix: Path, trust: PythonTrust, root: Path) -> Interpreter:
    """Describes an interpreter that code could have changed, from its files alone."""
    name, settings = _short(python, root), _configuration(prefix)
    is_virtual = os.path.lexists(prefix / "pyvenv.cfg")
    real = Path(os.path.realpath(python))
    program = _base_program(Path(python), prefix, settings) if is_virtual else real
    version = program and _version_of(program)
    if not (program and version):
        raise BrokenPython(f"{name} does not lead to an installation of Python.")
    base = program.parent.parent
    environment = prefix if is_virtual else base if is_environment(str(base)) else None
    shown = [Path(python), *(_own_parts(environment, root) if environment else ())]
    found = Interpreter(python, version, (), environment, is_in_project=True)
    if base.is_relative_to(root):
        # Unless it is an environment, code can write to it, so it counts as the project's files.
        inner = _own_parts(base, root)
        if is_environment(str(base)):
            shown += inner
        else:
            found = replace(found, sources=tuple(inner))
    elif is_usual_installation(base, trust.client, root) or str(base) in trust.allowed():
        trusted = _installation_of(str(program))
        shown += [program, *(base / part for part in _PARTS)]
        shown += [path for path in trusted.installation if path != base]
        found = replace(found, plain=trusted.plain)
    else:
        raise PythonNotAllowed(base)
    # Python finds its library by this spelling, which may hold links.
    spelled = Path("/", settings.get("home", ""), program.name)
    if os.path.realpath(spelled) == str(program):
        shown.append(spelled)
    in_use = [prefix] if is_virtual else []
    in_use += [base] if not is_virtual or _sees_base(settings) else []
    sites = tuple(site for one in in_use for site in _sites(one))
    if is_virtual and not any(site.parent.name.rstrip("t").endswith(version) for site in sites):
        raise BrokenPython(f"{name} is Python {version}, and has no site-packages for that.")
    return replace(found, installation=tuple(shown), sites=sites, lacks_bytecode="uv" in settings)


def _base_program(python: Path, prefix: Path, settings: dict[str, str]) -> Path | None:
    """The base Python of a virtual environment, which has either a link to it or a copy."""
    real = Path(os.path.realpath(python))
    if real.parent.parent != Path(os.path.realpath(prefix)):
        return real
    version = ".".join((settings.get("version") or settings.get("version_info", "")).split(".")[:2])
    originals = (Path("/", settings.get("home", ""), f"python{end}") for end in (version, "3", ""))
    return next((Path(os.path.realpath(one)) for one in originals if os.path.isfile(one)), None)


def _version_of(program: Path) -> str | None:
    """Its version. None unless it is named like Python, and has a standard library beside it."""
    if not (_PROGRAM.fullmatch(program.name) and program.parent.name == "bin"):
        return None
    marks = program.parent.parent.glob("lib*/py*3.*/os.py")
    folders = (mark.parent.name for mark in marks if not mark.parent.is_symlink())
    versions = sorted(match[0] for name in folders if (match := re.search(r"3\.\d+", name)))
    named = (version for version in versions if program.name.rstrip("t").endswith(version))
    return next(named, None) or next(iter(versions), None)


def _text_of(path: Path) -> str:
    """Reads a file without blocking, as it may be anything, such as a pipe."""
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return (file.read(_LARGEST_TEXT_BYTES) or b"").decode("utf-8-sig", "replace")
    return ""


def _configuration(prefix: Path) -> dict[str, str]:
    pairs = (line.partition("=") for line in _text_of(prefix / "pyvenv.cfg").splitlines())
    return {key.strip().lower(): value.strip() for key, _, value in pairs if "\0" not in value}


def _sees_base(settings: dict[str, str]) -> bool:
    return settings.get("include-system-site-packages", "").lower() == "true"


def _parts(prefix: Path) -> list[Path]:
    """The folders to show of a prefix, which may also be the user's home, ~/.local or a project."""
    is_project = any((prefix / name).exists() for name in (".git", "pyproject.toml"))
    holds_more = is_project or (Path.home() / ".local").is_relative_to(prefix)
    return [prefix / part for part in _PARTS] if holds_more else [prefix]


def _own_parts(prefix: Path, root: Path) -> list[Path]:
    """Python's own parts of a folder that may hold the project too, less links that lead out."""
    is_apart = _parts(prefix) == [prefix] and not root.is_relative_to(prefix)
    if is_apart and (prefix / "conda-meta").is_dir():
        return [prefix]
    parts = (prefix / name for name in ((*_PARTS, "share", "etc") if is_apart else _PARTS))
    inside = {prefix / name for name in (*_PARTS, "share", "etc")}
    return [part for part in parts if Path(os.path.realpath(part)) in inside]


def _sites(prefix: Path) -> list[Path]:
    real = Path(os.path.realpath(prefix))
    places = (real / "lib", real / "local/lib")
    libraries = (library for place in places for library in _matching(place, "py*"))
    found = (library / f"{kind}-packages" for library in libraries for kind in ("dist", "site"))
    return sorted(site for site in found if site.exists() and os.path.realpath(site) == str(site))


def _matching(folder: Path, pattern: str) -> list[Path]:
    """The entries that match. Listings are cached, as each name read waits for other threads."""
    with suppress(OSError):
        status = folder.stat()
        # A change in the same tick of the clock would not show.
        is_settled = time.time() - status.st_ctime > 1
        names = _names_in(folder, status.st_ctime_ns) if is_settled else os.listdir(folder)
        return [folder / name for name in sorted(fnmatch.filter(names, pattern))]
    return []


@lru_cache(maxsize=64)
def _names_in(folder: Path, changed: int) -> list[str]:
    return os.listdir(folder)


def _has_sources(prefix: Path) -> bool:
    """Whether it has editable installs, from which Python would import `sitecustomize` too."""
    real = os.path.realpath(prefix)
    return any(not source.is_relative_to(real) for source in _added_by(_sites(prefix)))


def _with_packages(found: Interpreter, only_below: Path | None) -> Interpreter:
    """Adds the folders of editable installs. Those outside `only_below` need an approval."""
    sources, withheld = list(found.sources), []
    has = [Path(os.path.realpath(path)) for path in (*found.installation, Path("/usr"))]
    for source in _added_by(found.sites):
        real = Path(os.path.realpath(source))
        if Path.home().is_relative_to(real) or not os.path.exists(real):
            continue
        if only_below is None:
            # Code that could write to the project may have put a link in its place.
            sources += [source] if real == source else []
        elif real.is_relative_to(only_below):
            sources.append(source)
        elif not any(map(real.is_relative_to, has)):
            withheld.append(real)
    return replace(found, sources=tuple(sources), withheld=tuple(dict.fromkeys(withheld)))


def _added_by(sites: Iterable[Path]) -> Iterator[Path]:
    for site in sites:
        for file in _matching(site, "*.pth"):
            for line in _text_of(file).splitlines():
                is_path = line.strip() and not line.startswith(("#", "import ", "import\t"))
                if is_path and "\0" not in line:
                    yield Path(os.path.normpath(site / line.rstrip()))
        # The import hooks of setuptools, hatch and others hold their folders as literals.
        for hook in _matching(site, "_*editable*.py"):
            with suppress(ValueError, SyntaxError, RecursionError):
                for node in ast.walk(ast.parse(_text_of(hook))):
                    text = node.value if isinstance(node, ast.Constant) else None
                    if isinstance(text, str) and text.startswith("/") and os.path.exists(text):
                        yield Path(text).parent if text.endswith("/__init__.py") else Path(text)
