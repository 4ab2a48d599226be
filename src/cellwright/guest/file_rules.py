"""Which files are secret, and which are write-protected. All file access uses these rules.

Both are known by name and place. A pattern matches at any depth unless it starts with a slash, a
folder's pattern covers what is in it, and case is ignored, as some disks ignore it.
"""

import contextlib
import functools
import os
import re
from collections.abc import Iterable
from typing import Any

SECRET = (
    *(".env", ".env.*", ".env-*", ".env_*", "*.env", ".envrc", ".flaskenv", ".dev.vars"),
    ".Renviron",
    *(".netrc", "_netrc", ".pgpass", "pgpass.conf", ".pg_service.conf", ".my.cnf", ".mylogin.cnf"),
    *(".git-credentials", ".npmrc", ".pypirc", ".htpasswd", ".vault-token", ".databrickscfg"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "id_*_sk", "*.pem", "*.key", "*.p8", "*.ppk"),
    *("*.p12", "*.pfx", "*.jks", "*.keystore", "*.keytab", "*.kdbx"),
    *("kaggle.json", "kubeconfig", "*.kubeconfig", ".s3cfg", ".boto", "rclone.conf"),
    *("*.tfstate", "*.tfvars", ".dvc/config.local", ".dbt/profiles.yml"),
    *("*credentials.json", "client_secret*.json", "*service?account*.json", "*accessKeys.csv"),
    *(
        f"{name}{ending}"
        for name in (
            *("credentials", "secret", "secrets", "token", "password", "*api?key", "*apikey"),
            *("*api?keys", "*access?token", "hf_token", "github_token"),
        )
        for ending in ("", ".txt", ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg")
        if ending or name != "token"
    ),
    *("token.pickle", ".token", ".secrets", ".secrets.*", "huggingface/token"),
)
SECRET_FOLDERS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".kaggle", ".docker/config.json"),
    *(".config/gcloud", ".config/gh", ".config/colab-cli", "secrets", ".secrets"),
)
# Templates, public keys, certificates and source code, which those patterns would take too.
NOT_SECRET = (
    *("*.example", "*.example.*", "*.sample", "*.template", "*.dist", "example.env", "sample.env"),
    *(".env?example", ".env?sample", ".env?template"),
    *("*.pub", "*cert.pem", "*certs.pem", "*chain.pem", "ca.pem", "*bundle.pem", "*public*.pem"),
    *("*.py", "*.md", ".gitkeep", ".gitignore"),
)
# Files and folders that programs on the host run or obey automatically.
PROTECTED = (
    *(".git", ".gitconfig", ".gitmodules", ".githooks", ".husky", ".pre-commit-config.yaml", ".hg"),
    *(".mcp.json", ".claude", ".claude.json", ".cursor", ".codex", ".gemini", ".windsurf"),
    *(".continue", ".roo", "opencode.json", ".aider.conf.yml"),
    *(".vscode", "*.code-workspace", ".idea", ".zed", ".devcontainer", ".devcontainer.json"),
    *(".exrc", ".nvim.lua", ".vimrc", ".dir-locals.el", ".jupyter", ".ipython"),
    *(".envrc", ".direnv", "mise.toml", ".mise.toml", ".bashrc", ".bash_profile", ".profile"),
    *(".zshrc", ".zshenv", ".zprofile", ".venv", "pyvenv.cfg", "conda-meta", ".pixi"),
)
# What editors and people add to the name of a copy.
_COPY = re.compile(r"(~|\.(bak|backup|old|orig|save|sw[op]))$|-checkpoint(?=(\.\w+)?$)", re.I)
_GIT_CONFIGURATION = re.compile(r"(^|/)(\.git/(.*/)?config(\.worktree)?|\.gitconfig|\.gitmodules)$")
_GIT_PASSWORD = re.compile(
    rb"(?i)(?<=://)[^/@\s]*:[^/@\s]*@|(?:(?<=https://)|(?<=http://))[^/@\s]+@"
    rb"|^[ \t]*(?:extraheader|\w*(?:pass|token|secret)\w*)[ \t]*=.*\n?"
    rb"|^[ \t]*helper[ \t]*=.*password=.*\n?",
    re.MULTILINE,
)
_LARGEST_INDEX_BYTES = 100_000_000
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@functools.cache
def _compiled(patterns: tuple[str, ...], covers_folders: bool = True) -> re.Pattern[str]:
    choices = []
    for pattern in patterns:
        tidy = re.sub(r"^\./", "/", pattern.strip()).rstrip("/")
        parts = re.split(r"(\*\*/|\*\*|\*|\?)", tidy)
        body = "".join(_WILDCARDS.get(part) or re.escape(part) for part in parts)
        choices.append(f"^{body}" if tidy.startswith("/") else f"/{body}")
    ending = r"(?:/|\Z)" if covers_folders else r"\Z"
    return re.compile(f"(?:{'|'.join(choices) or '(?!)'}){ending}", re.IGNORECASE | re.DOTALL)


# Each start of a kernel or a command asks about the same few thousand files.
@functools.lru_cache(maxsize=8192)
def _has_secret_name(path: str) -> bool:
    first = _COPY.sub("", path)
    if _compiled(NOT_SECRET, False).search(first):
        return False
    return bool(_compiled(SECRET, False).search(first) or _compiled(SECRET_FOLDERS).search(first))


class FileRules:
    """The rules for one folder. Paths are relative to it, and have no links in them."""

    def __init__(
        self, hide: Iterable[str] = (), show: Iterable[str] = (), protect: Iterable[str] = ()
    ) -> None:
        self.patterns = {"hide": list(hide), "show": list(show), "protect": list(protect)}
        given = (_compiled(tuple(patterns)) for patterns in self.patterns.values())
        self._hidden, self._shown, self._protected = given

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, FileRules) and other.patterns == self.patterns

    def __hash__(self) -> int:
        return hash(repr(self.patterns))

    def is_secret(self, path: str) -> bool:
        """Whether a file is secret. The names in a folder can always be listed."""
        path = f"/{path}"
        is_secret = _has_secret_name(path) or self._hidden.search(path)
        return bool(is_secret) and not self._shown.search(path)

    def has_protected_name(self, path: str) -> bool:
        is_listed = _compiled(PROTECTED).search(f"/{path}") or self._protected.search(f"/{path}")
        return bool(is_listed) and not self._shown.search(f"/{path}")

    def is_protected(self, top: str, path: str) -> bool:
        """Whether a path, existing or not, is protected by name or as part of an environment."""
        parts = path.split("/")
        folders = (os.path.join(top, *parts[: n + 1]) for n in range(len(parts)))
        return self.has_protected_name(path) or (
            any(map(is_environment, folders)) and not self._shown.search(f"/{path}")
        )


def is_environment(folder: str) -> bool:
    return os.path.lexists(f"{folder}/pyvenv.cfg") or os.path.lexists(f"{folder}/conda-meta")


def open_unfollowed(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def start_of(path: str, size: int) -> bytes:
    """Reads a file's first bytes, or none on error. Safe if code has left a pipe or a link."""
    with contextlib.suppress(OSError), open(path, "rb", opener=open_unfollowed) as file:
        return file.read(size) or b""
    return b""


def git_index(folder: str) -> bytes:
    return start_of(f"{folder}/.git/index", _LARGEST_INDEX_BYTES)


def is_tracked(path: str, index: bytes) -> bool:
    """Whether a git index lists the path. An entry has its name's length just before the name."""
    name = os.fsencode(path)
    return len(name).to_bytes(2, "big") + name + b"\0" in index


def is_git_configuration(path: str) -> bool:
    return ".git" in path and bool(_GIT_CONFIGURATION.search(path))


def without_passwords(git_configuration: bytes) -> bytes:
    return _GIT_PASSWORD.sub(b"", git_configuration)
