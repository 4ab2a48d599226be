"""Where each account's sign-in is kept. Every account's folder is a home of the official CLI."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from cellwright.errors import Refusal
from cellwright.folder import Folder, remove_tree
from cellwright.settings import Settings
from cellwright.text import shorten

DEFAULT = "default"
TOKEN_FILE = ".config/colab-cli/token.json"
SESSIONS_FILE = ".config/colab-cli/sessions.json"
_SECRET_FIELDS = ("token", "refresh_token", "client_secret", "private_key_id")
_NAME = re.compile(r"[A-Za-z0-9][\w.@+-]{0,99}", re.ASCII)

Source = Literal["Cellwright", "colab-cli-mcp", "the Colab CLI", "Application Default Credentials"]


@dataclass(frozen=True)
class Account:
    """A name, and the file that holds its Google sign-in."""

    name: str
    file: str
    source: Source


class Accounts:
    """Finds, stores and removes the sign-ins that one caller may use."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        # A member of a team has none of the operator's sign-ins, and can plant none in their root.
        self._is_member = settings.team_root is not None
        place = settings.home / "members" / settings.root.name if self._is_member else settings.home
        self._ours = place / "accounts"
        self._under_root = settings.root / "accounts"
        self._user_home = Path(settings.variables.get("HOME") or Path.home())

    def uses_adc(self, name: str) -> bool:
        return name == DEFAULT and self._settings.colab_auth == "adc" and not self._is_member

    def _places(self, name: str) -> list[tuple[Path, Source]]:
        if self.uses_adc(name):
            variables = self._settings.variables
            gcloud = Path(variables.get("CLOUDSDK_CONFIG") or self._user_home / ".config/gcloud")
            named = variables.get("GOOGLE_APPLICATION_CREDENTIALS")
            file = Path(named or gcloud / "application_default_credentials.json")
            return [(file, "Application Default Credentials")]
        places: list[tuple[Path, Source]] = [(self._ours / name / TOKEN_FILE, "Cellwright")]
        if self._is_member:
            return places
        # The user's own sign-in comes before one in a project folder.
        if name == DEFAULT:
            places.append((self._user_home / TOKEN_FILE, "the Colab CLI"))
        return [*places, (self._under_root / name / TOKEN_FILE, "colab-cli-mcp")]

    def find(self, name: str) -> Account | None:
        check_name(name)
        found = ((file, source) for file, source in self._places(name) if file.is_file())
        return next((Account(name, str(file), source) for file, source in found), None)

    def require(self, name: str) -> Account:
        if account := self.find(name):
            return account
        raise sign_in_needed(name, self.uses_adc(name), "is not signed in to Google")

    def all(self) -> list[Account]:
        folders = [*self._ours.glob("*"), *self._under_root.glob("*")]
        names = sorted({DEFAULT, *(f.name for f in folders if _NAME.fullmatch(f.name))})
        return [account for name in names if (account := self.find(name))]

    def secrets(self) -> Iterator[str]:
        for account in self.all():
            # One that cannot be read is not one that we hold.
            with suppress(OSError, ValueError, AttributeError):
                sign_in = json.loads(Path(account.file).read_bytes())
                yield from (str(sign_in.get(name) or "") for name in _SECRET_FIELDS)

    def own_file(self, name: str) -> Path:
        return self._ours / name / TOKEN_FILE

    def store(self, name: str, credentials: bytes) -> None:
        for folder in (self._settings.home, self._ours, self._ours / name):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with Folder(self._ours / name, "the account's folder").replacing(TOKEN_FILE, 0o600) as file:
            file.write(credentials)

    def forget(self, account: Account) -> None:
        if account.source == "Cellwright":
            remove_tree(self._ours / account.name)
        elif account.source == "colab-cli-mcp":
            # The CLI's log has tokens too. Its history is the user's, and stays.
            for name in ("colab.log", "token.json"):
                Path(account.file).with_name(name).unlink(missing_ok=True)
        else:
            raise Refusal(
                "denied",
                f"The sign-in of {account.name} belongs to {account.source}, which other programs "
                f"use too. A person can remove {account.file}.",
            )

    def endpoint_of(self, account: Account, name: str) -> str:
        """The endpoint of the runtime that the official CLI calls `name`, or else `name` itself."""
        return {v: k for k, v in self.runtime_names(account).items()}.get(name, name)

    def runtime_names(self, account: Account) -> dict[str, str]:
        """What the official CLI calls the runtimes that it started, by endpoint."""
        beside = Path(account.file).with_name("sessions.json")
        homes = [self._user_home / SESSIONS_FILE] if account.name == DEFAULT else []
        state = self._settings.colab_state
        # The setting names the file, or the folder that holds it.
        named = [Path(state), Path(state, beside.name)] if state else []
        names = {}
        for file in [beside] if self._is_member else [*homes, beside, *named]:
            try:
                sessions = json.loads(file.read_bytes())
                names.update({str(s["endpoint"]): name for name, s in sessions.items()})
            except (OSError, ValueError, KeyError, TypeError, AttributeError):
                # The CLI rewrites it in place, and every runtime has a name without it.
                continue
        return names


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise Refusal(
            "invalid_input",
            f"{shorten(name, 60)!r} cannot name an account. Use letters, digits and . _ - @ +.",
        )


def sign_in_needed(name: str, is_adc: bool, problem: str) -> Refusal:
    advice = (
        f'Call authorize_account(account="{name}"), or have a person run `cellwright login {name}`.'
    )
    if is_adc:
        scopes = ("cloud-platform", "userinfo.email", "colaboratory")
        listed = ",".join(f"https://www.googleapis.com/auth/{scope}" for scope in scopes)
        advice = (
            f"Have a person run `gcloud auth application-default login --scopes=openid,{listed}`."
        )
    return Refusal("needs_sign_in", f"The account {name} {problem}. {advice}")
