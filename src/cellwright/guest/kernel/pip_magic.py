"""Takes pip's commands out of a cell's magics and shell lines, and asks the daemon to install.

This is a convenience and no guard: the daemon checks each request as if anyone had written it.
"""

import contextlib
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from typing import Any

from cellwright.guest.constants import INSTALL_PROMPT
from cellwright.guest.kernel import package_path

_PIP = (
    r"""\s*(?:sudo\s+)?(?:(?:"[^"]*/|'[^']*/|["']|\S*/)?python[\d.]*["']?\s+-m\s*|\S*/)?"""
    r"(?:uv\s+)?pip[\d.]*((?:\s+-[\w-]+)*)\s+(install|uninstall|list|freeze|show)(?!\S)(.*)"
)
_SYNTAX = r""""(?:\\.|[^"\\])*"|'[^']*'|\\.|(?<!\S)(#[^\n]*)|(&&|\|\||[;|\n])"""
# `pandas>=2` is no redirection, whatever a shell would make of it.
_REDIRECTION = r"(?:(?<!\S)\d?>|&>|>+(?=\s*/))(?![=\d]).*"
_HARMLESS_OPTIONS = (
    *("quiet", "verbose", "user", "system", "no-cache", "no-cache-dir", "no-color", "no-input"),
    *("no-progress", "no-warn-conflicts", "no-warn-script-location", "prefer-binary"),
    *("disable-pip-version-check", "break-system-packages"),
    *("only-binary=", "progress-bar=", "root-user-action="),
)
_MOST_NESTED_FILES = 10
# The exit code with which a shell says that it has come as far as an install.
_REACHED = 97

_shell: Any = None
_system: Any = None


class InstallError(Exception):
    """A pip command has failed. It is shown without a traceback."""

    def _render_traceback_(self) -> list[str]:
        return [f"InstallError: {self}"]


def install(shell: Any) -> None:
    global _shell, _system
    _shell, _system, getoutput = shell, shell.system, shell.getoutput

    def system(cmd: str, *args: Any, **kwargs: Any) -> Any:
        return _run(_system, _without_pip(shell.var_expand(cmd, depth=1)), *args, **kwargs)

    def output_of(cmd: str, split: bool = True, depth: int = 0) -> Any:
        return _run(getoutput, _without_pip(shell.var_expand(cmd, depth=depth + 1)), split)

    def pip(line: str) -> None:
        """Install packages into the workspace's layer, or list them."""
        _run(_system, _without_pip(f"{shlex.quote(sys.executable)} -m pip {line}"))

    def uv(line: str) -> None:
        """`%uv pip` is the same as `%pip`."""
        _run(_system, _without_pip(f"uv {line}"))

    shell.system, shell.getoutput = system, output_of
    for magic in (pip, uv):
        shell.register_magic_function(magic, "line")


def _run(runner: Callable[..., Any], line: str, *args: Any, **kwargs: Any) -> Any:
    """Runs a shell line without expanding its variables a second time."""

    def as_it_is(cmd: str, *_: Any, **__: Any) -> str:
        vars(_shell).pop("var_expand", None)
        return cmd

    _shell.var_expand = as_it_is
    try:
        return runner(line, *args, **kwargs)
    finally:
        vars(_shell).pop("var_expand", None)


def _commands(line: str) -> Iterator[tuple[str, str]]:
    """Each command of a shell line, with the operator that follows it."""
    start = 0
    line = re.sub(_SYNTAX, lambda match: "" if match[1] else match[0], line, flags=re.S)
    for match in re.finditer(_SYNTAX, line, re.S):
        if match[2]:
            yield line[start : match.start()], match[2]
            start = match.end()
    yield line[start:], ""


def _without_pip(line: str) -> str:
    """Runs the line up to its last install. Returns what is left for a shell."""
    commands = list(_commands(line)) if "pip" in line else []
    matches = [re.fullmatch(_PIP, command, re.S) for command, _ in commands]
    if not any(matches):
        return line
    pending = ""
    for (command, operator), match in zip(commands, matches):
        if match:
            arguments = re.sub(_REDIRECTION, "", match[3], flags=re.S)
            redirection = match[3][len(arguments) :]
            if match[2] == "install":
                succeeded = _install_after(pending, f"{match[1]} {arguments}", operator == "||")
                pending, command = "", "true" if succeeded else "false"
            else:
                command = _answer(match[2], _words(arguments))
            command += f" {redirection} "
        pending += command + operator
    return pending


def _install_after(earlier: str, arguments: str, has_fallback: bool) -> bool:
    if re.search(r"(?:^|[;&|])\s*(?:cd|source|\.|export)\s|(?<!\|)\|\s*$", earlier):
        raise InstallError(
            "An install cannot follow cd, source, export or a pipe. Put it on a line of its own."
        )
    if earlier.strip():
        _run(_system, f"{earlier} exit {_REACHED}")
        if (code := _shell.user_ns.get("_exit_code")) != _REACHED:
            return not code
    try:
        replaced = ask_daemon(_request(arguments))["replaced"]
    except InstallError as error:
        if not has_fallback:
            raise
        print(error, file=sys.stderr)
        return False
    if outdated := package_path.outdated(json.dumps(replaced)):
        ask_daemon({"outdated": outdated})
    return True


def certain_requests(code: str) -> list[str]:
    """As JSON, the install requests that a cell's pip commands are sure to make."""
    found = []
    for line in re.findall(r"^(?:!|%(?=pip |uv ))([^{$\n]*)$", code.replace("\\\n", " "), re.M):
        if (match := re.fullmatch(_PIP, next(_commands(line))[0])) and match[2] == "install":
            arguments = re.sub(_REDIRECTION, "", match[3])
            with contextlib.suppress(InstallError):
                found.append(json.dumps(_request(f"{match[1]} {arguments}")))
    return found


def _request(arguments: str) -> dict[str, Any]:
    request = {"requirements": [], "upgrade": False}
    _read_arguments(_words(arguments), request, ".", 0)
    return request


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text.replace("\\\n", " "))
    except ValueError as error:
        raise InstallError(f"The pip command cannot be read: {error}. Fix its quotes.") from None


def _read_arguments(words: list[str], request: dict[str, Any], folder: str, depth: int) -> None:
    import getopt

    known = ["upgrade", "requirement=", "requirements=", *_HARMLESS_OPTIONS]
    try:
        options, requirements = getopt.gnu_getopt(words, "qvUr:", known)
    except getopt.GetoptError as error:
        raise InstallError(
            f"{error.msg.replace('not recognized', 'is not supported')}. Installs take names and "
            "versions, -q, -U and -r FILE. They use wheels from the index that a person has set."
        ) from None
    request["requirements"] += requirements
    for option, value in options:
        request["upgrade"] |= option in ("-U", "--upgrade")
        if option in ("-r", "--requirement", "--requirements"):
            _read_file(os.path.join(folder, os.path.expanduser(value)), request, depth + 1)


def _read_file(path: str, request: dict[str, Any], depth: int) -> None:
    path = os.path.normpath(path)
    if depth > _MOST_NESTED_FILES:
        raise InstallError(f"{path} includes itself. Remove that -r line.")
    try:
        with open(path, "rb") as file:
            content = file.read()
    except OSError as error:
        raise InstallError(f"{path} cannot be read: {error.strerror}. Import it first.") from None
    # PowerShell's `pip freeze >` writes UTF-16.
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    for line in re.sub(r"\\\r?\n", "", content.decode(encoding, "replace")).splitlines():
        line = re.sub(r"(?<!\S)#.*", "", line).strip()
        if line.startswith("-"):
            _read_arguments(_words(line), request, os.path.dirname(path), depth)
        elif line:
            request["requirements"].append(line)


def ask_daemon(request: dict[str, Any]) -> Any:
    kernel = _shell.kernel
    # A run with nobody to answer input() still has the daemon.
    allowed, kernel._allow_stdin = kernel._allow_stdin, True
    try:
        answer = json.loads(kernel.raw_input(INSTALL_PROMPT + json.dumps(request)))
    finally:
        kernel._allow_stdin = allowed
    if "error" in answer:
        raise InstallError(answer["error"])
    return answer


def _answer(verb: str, words: list[str]) -> str:
    """A shell command that prints what pip would, so that pipes and redirections work."""
    from importlib import metadata

    if verb == "uninstall":
        raise InstallError(
            "Packages cannot be uninstalled. Install the version that you want, or use a new "
            "workspace."
        )
    options = {word for word in words if word.startswith("-")}
    if unknown := options - {"-q", "--quiet", "--all", "--format=freeze"}:
        raise InstallError(f"pip {verb} does not support {min(unknown)} here. Leave that out.")
    lines: list[str] = []
    missing = []
    if verb == "show":
        for name in (word for word in words if word not in options):
            try:
                lines += (["---"] if lines else []) + _details(metadata.distribution(name))
            except metadata.PackageNotFoundError:
                missing.append(name)
    else:
        found: dict[str, str] = {}
        for distribution in metadata.distributions():
            found.setdefault(str(distribution.name).lower(), distribution.version)
        form = "{}=={}" if verb == "freeze" or "--format=freeze" in options else "{:<32} {}"
        lines = [form.format(*item) for item in sorted(found.items())]
    if missing:
        print(f"Not installed: {', '.join(missing)}", file=sys.stderr)
    return shlex.join(["printf", "%s\\n", *lines]) if lines else "false"


def _details(distribution: Any) -> list[str]:
    needed = [text for text in distribution.requires or () if "extra" not in text.partition(";")[2]]
    return [
        *(f"{key}: {distribution.metadata.get(key, '')}" for key in ("Name", "Version", "Summary")),
        f"Location: {distribution.locate_file('')}",
        f"Requires: {', '.join(needed)}",
    ]
