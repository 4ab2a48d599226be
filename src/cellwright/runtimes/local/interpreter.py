"""Finds the folders that a Python needs, without running any code from its site-packages."""

import ast
import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from cellwright.errors import Refusal
from cellwright.text import shorten

_QUESTION = "import json, sys; print(json.dumps([sys.executable, sys.base_prefix, sys.path]))"
_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")


@dataclass(frozen=True)
class Interpreter:
    # What a shim such as pyenv's leads to.
    executable: str
    installation: tuple[Path, ...]
    # Those of editable installs.
    sources: tuple[Path, ...]


def inspect(python: str) -> Interpreter:
    executable, base, library = _ask(python)
    prefixes = [Path(base)]
    if (Path(executable).parent.parent / "pyvenv.cfg").exists():
        prefixes.append(Path(executable).parent.parent)
    installation = [Path(executable), *map(Path, library)]
    for prefix in prefixes:
        installation += [prefix / part for part in _PARTS] if _holds_more(prefix) else [prefix]
    sources = [
        source
        for prefix in prefixes
        for site in prefix.glob("lib/python*/*-packages")
        for source in _added_by(site)
        # Code that could write to the project may have put a link in its place.
        if os.path.realpath(source) == str(source) and not Path.home().is_relative_to(source)
    ]
    return Interpreter(executable, tuple(installation), tuple(sources))


@cache
def _ask(python: str) -> tuple[str, str, list[str]]:
    try:
        answer = subprocess.run(
            [python, "-I", "-S", "-c", _QUESTION],
            cwd="/",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
            check=True,
        )
        executable, base, library = json.loads(answer.stdout.splitlines()[-1])
    except (OSError, ValueError, IndexError, subprocess.SubprocessError) as error:
        cause = shorten(str(error), 200) if isinstance(error, OSError) else "it is no Python"
        raise Refusal(
            "runtime_unavailable",
            f"{python} could not be started: {cause}. Name a Python that has ipykernel; "
            "`cellwright doctor` tests it.",
        ) from error
    return executable, base, library


def _holds_more(prefix: Path) -> bool:
    """Than Python: it is the user's home, ~/.local, or a project with `python -m venv .`."""
    is_project = any((prefix / name).exists() for name in (".git", "pyproject.toml"))
    return is_project or (Path.home() / ".local").is_relative_to(prefix)


def _added_by(site: Path) -> Iterator[Path]:
    for file in site.glob("*.pth"):
        with suppress(OSError, ValueError):
            for line in file.read_text(encoding="utf-8-sig").splitlines():
                if line.strip() and not line.startswith(("#", "import ", "import\t")):
                    yield Path(os.path.normpath(site / line.rstrip()))
    # The import hooks of setuptools, hatch and others hold their folders as literals.
    for hook in site.glob("_*editable*.py"):
        with suppress(OSError, ValueError, SyntaxError):
            for node in ast.walk(ast.parse(hook.read_bytes())):
                text = node.value if isinstance(node, ast.Constant) else None
                if isinstance(text, str) and text.startswith("/") and os.path.exists(text):
                    yield Path(text).parent if text.endswith("/__init__.py") else Path(text)
