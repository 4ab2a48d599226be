"""Refuses the classic shell accidents. This is no security boundary: it is easy to bypass."""

import posixpath
import re
from collections.abc import Iterator

from cellwright import limits
from cellwright.errors import Refusal
from cellwright.text import byte_length, size

_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
      | (?P<redirect>\d?&?>>?[|&]?|<+)
      | (?P<separator>[;&|()`\n])
      | (?P<word>(?:[^\s;&|()`<>'"\\]++|\\.|'[^']*+'|"(?:[^"\\]++|\\.)*+")++)""",
    re.X | re.S,
)
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)|`([^`]*)`")
_HERE_DOCUMENT = re.compile(r"(?<!<)<<-?[ \t]*['\"]?(\w+)")
_FORK_BOMB = re.compile(r"(?<![\w:.])([\w:.]+)\s*(?:\(\s*\)\s*)?\{\s*\1\s*\|\s*\1\s*&")
_ASSIGNMENT = re.compile(r"\w+=")
_DEEPEST_NESTING = 4

_KEYWORDS = {"{", "!", "if", "then", "else", "elif", "do", "while", "until"}
_WRAPPERS = {
    *("sudo", "doas", "env", "nohup", "nice", "time", "timeout"),
    *("exec", "command", "xargs", "setsid", "busybox"),
}
_WRAPPER_OPTIONS_WITH_VALUE = {"-u", "-g", "--user", "--group", "-s", "--signal"}
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
_POWER = {"shutdown", "reboot", "halt", "poweroff"}
_SYSTEM_FOLDERS = {
    *("/", "/bin", "/boot", "/dev", "/etc", "/home", "/lib", "/lib64", "/opt"),
    *("/proc", "/root", "/sbin", "/srv", "/sys", "/usr", "/var", "/Users"),
}
_HOME_FOLDER = {"~", "$HOME", "${HOME}"}
_HARMLESS_DEVICE = re.compile(
    r"/dev/(?:null|zero|full|u?random|std(?:in|out|err)|tty|(?:fd|pts|shm|tcp|udp)/.*)"
)


def check_command(command: str) -> None:
    if byte_length(_without_here_documents(command)) > limits.SHELL_COMMAND_BYTES:
        raise Refusal(
            "too_large",
            f"A command may have {size(limits.SHELL_COMMAND_BYTES)}, here-documents aside. "
            "Put the data in a file with write_file.",
        )
    if accident := _find_accident(command, 0):
        raise Refusal(
            "denied",
            f"This command {accident}, so it was not run. "
            "Name paths inside the workspace's folder, or ask a person to do it.",
        )


def _find_accident(script: str, depth: int) -> str | None:
    if depth > _DEEPEST_NESTING:
        return None
    script = _without_here_documents(script)
    unquoted = _TOKEN.sub(lambda token: "" if _is_text(token) else token[0], script)
    if _FORK_BOMB.search(unquoted):
        return "is a fork bomb"
    working_folder = "."
    for words, targets, nested in _simple_commands(script):
        if any(_is_device(target) for target in targets):
            return "writes onto a device"
        program, *arguments = _unwrapped(words) or [""]
        if program == "cd" and arguments:
            working_folder = posixpath.join(working_folder, arguments[-1])
        elif program == "eval":
            nested.append(" ".join(arguments))
        elif program in _SHELLS and any(re.fullmatch(r"-\w*c\w*", word) for word in arguments):
            nested += [word for word in arguments if not word.startswith("-")]
        accident = _accident_in(program, arguments, working_folder) or next(
            filter(None, (_find_accident(inner, depth + 1) for inner in nested)), None
        )
        if accident:
            return accident
    return None


def _accident_in(program: str, arguments: list[str], working_folder: str) -> str | None:
    options = [word for word in arguments if word.startswith("-")]
    operands = [word for word in arguments if not word.startswith("-")]
    recursive = any(re.fullmatch(r"--recursive|-[a-zA-Z]*[rR][a-zA-Z]*", flag) for flag in options)
    sweeping = any(_is_system_folder(word, working_folder) for word in operands)
    if program == "rm" and recursive and sweeping:
        return "deletes a system or home folder"
    if program in ("chmod", "chown", "chgrp") and recursive and sweeping:
        return "changes the rights of a whole system or home folder"
    if program.startswith("mkfs") or program in ("mke2fs", "mkswap", "wipefs"):
        return "formats a disk"
    if program == "dd" and any(w.startswith("of=") and _is_device(w[3:]) for w in operands):
        return "writes onto a device"
    if program in ("tee", "shred") and any(map(_is_device, operands)):
        return "writes onto a device"
    if (
        program in _POWER
        or (program == "systemctl" and _POWER.intersection(operands))
        or (program in ("init", "telinit") and {"0", "6"}.intersection(operands))
    ):
        return "shuts the machine down"
    return None


def _simple_commands(script: str) -> Iterator[tuple[list[str], list[str], list[str]]]:
    """For each command: its words, the files it redirects into, and scripts in its quotes."""
    words: list[str] = []
    targets: list[str] = []
    nested: list[str] = []
    redirect = ""
    for token in _TOKEN.finditer(script.replace("\\\n", "") + "\n"):
        if token["separator"]:
            yield words, targets, nested
            words, targets, nested, redirect = [], [], [], ""
        elif token["redirect"]:
            redirect = token[0]
        elif token["word"]:
            if token[0].startswith('"'):
                nested += ["".join(groups) for groups in _SUBSTITUTION.findall(token[0])]
            word = _unquote(token[0])
            if ">" in redirect:
                targets.append(word)
            elif not redirect:
                words.append(word)
            redirect = ""


def _unquote(word: str) -> str:
    return re.sub(
        r"""\\(.)|'([^']*)'|"((?:[^"\\]++|\\.)*+)\"""",
        lambda part: part[1] or part[2] or (part[3] or "").replace('\\"', '"'),
        word,
    )


def _is_text(token: re.Match[str]) -> bool:
    return bool(token["comment"]) or token[0].startswith(("'", '"'))


def _without_here_documents(script: str) -> str:
    kept, terminator = [], None
    for line in script.split("\n"):
        if terminator is None:
            kept.append(line)
            if start := _HERE_DOCUMENT.search(line):
                terminator = start[1]
        elif line.strip() == terminator:
            terminator = None
    return "\n".join(kept)


def _unwrapped(words: list[str]) -> list[str]:
    """Drop what only launches the real program: `sudo -u x`, `A=1`, `timeout 5` and so on."""
    if words[:2] == ["command", "-v"]:
        return []
    for index, word in enumerate(words):
        name = posixpath.basename(word)
        is_value = index > 0 and words[index - 1] in _WRAPPER_OPTIONS_WITH_VALUE
        is_prefix = name in _WRAPPERS or word in _KEYWORDS or _ASSIGNMENT.match(word)
        if not (is_prefix or is_value or word.startswith("-") or word[:1].isdigit()):
            return [name, *words[index + 1 :]]
    return []


def _normal(path: str) -> str:
    return posixpath.normpath(re.sub(r"/+", "/", path))


def _is_system_folder(word: str, working_folder: str) -> bool:
    path = _normal(word if word.startswith(("~", "$")) else posixpath.join(working_folder, word))
    if posixpath.basename(path) in ("*", ".*"):
        path = posixpath.dirname(path)
    return path in _SYSTEM_FOLDERS or path in _HOME_FOLDER


def _is_device(word: str) -> bool:
    path = _normal(word)
    return path.startswith("/dev/") and not _HARMLESS_DEVICE.fullmatch(path)
