"""Secrets, in files of their own, so that no copy of the database and no freed page has one."""

import hashlib
import json
import os
import secrets
import time
from collections.abc import Container
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from cellwright.errors import Refusal
from cellwright.guest.syncing import make_folders, sync_path


@dataclass(frozen=True)
class Secret:
    """A secret's value, and a random id that changes with it and tells nothing of it."""

    value: str = field(repr=False)
    version: str = field(default_factory=lambda: secrets.token_hex(12))
    set_at: float = field(default_factory=time.time)


class SecretStore:
    """One file for each subject and root."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "secrets"

    @cached_property
    def hash_key(self) -> str:
        """Goes into each hash of a value, so that no value can be guessed from the store."""
        path = self._folder / "hash-key"
        if not path.exists():
            self._write(path, secrets.token_hex(16))
        return path.read_text()

    def read(self, subject: str, root: str) -> dict[str, Secret]:
        path = self._path(subject, root)
        try:
            stored = json.loads(path.read_bytes())["secrets"]
            return {name: Secret(**fields) for name, fields in stored.items()}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            advice = "Put a good copy back, or remove it and set the secrets again"
            raise Refusal("invalid_input", f"{path} cannot be read. {advice}.") from None

    def write(self, subject: str, root: str, by_name: dict[str, Secret]) -> None:
        path, stored = self._path(subject, root), {n: asdict(one) for n, one in by_name.items()}
        if stored:
            self._write(path, json.dumps({"subject": subject, "root": root, "secrets": stored}))
        elif path.exists():
            path.unlink()
            sync_path(self._folder)

    def owners_at(self, roots: Container[str]) -> list[tuple[str, str]]:
        """Each subject that has secrets for one of the roots, with that root."""
        found = []
        for path in sorted(self._folder.glob("*.json")):
            with suppress(OSError, ValueError, KeyError, TypeError):
                stored = json.loads(path.read_bytes())
                if stored["root"] in roots:
                    found.append((stored["subject"], stored["root"]))
        return found

    def _path(self, subject: str, root: str) -> Path:
        name = hashlib.sha256(json.dumps([subject, root]).encode()).hexdigest()[:32]
        return self._folder / f"{name}.json"

    def _write(self, path: Path, text: str) -> None:
        draft = path.with_suffix(".new")
        try:
            make_folders(self._folder, 0o700)
            draft.unlink(missing_ok=True)
            with open(draft, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
            sync_path(self._folder)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise Refusal(
                "runtime_unavailable",
                f"{self._folder} cannot be written: {error.strerror}. Fix that, and try again.",
            ) from None
