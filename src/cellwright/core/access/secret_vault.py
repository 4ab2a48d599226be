"""The secrets that people have set, for each subject and root."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

from cellwright.core.access.caller import PERSON, Caller
from cellwright.core.access.secret_values import credentials_in
from cellwright.errors import Refusal
from cellwright.guest.secret_spellings import is_worth_hiding
from cellwright.redaction import SECRET_LABEL, Redactor
from cellwright.store.records import Manifest
from cellwright.store.secrets import Secret
from cellwright.store.store import Store
from cellwright.tasks import Subscribers
from cellwright.text import byte_length, size

# Linux lets one variable have 128 KB, and all of them about 2 MB.
_LARGEST_BYTES = 32_000
_MOST_SECRETS = 50
# Cellwright sets these itself, or they decide which code a process loads.
_RESERVED = re.compile(
    r"HOME|TMPDIR|PATH|VIRTUAL_ENV|CONDA_PREFIX|(BASH_)?ENV|(?i:(https?|all|no)_proxy)"
    r"|(CELLWRIGHT_|PYTHON|LD_|DYLD_|GCONV_).*"
)


class SecretOwner(NamedTuple):
    """The subject and root that a secret belongs to."""

    subject: str
    root: str

    @classmethod
    def of(cls, whose: Caller | Manifest) -> "SecretOwner":
        root = whose.settings.root if isinstance(whose, Caller) else whose.root
        return cls(whose.subject, str(root))


def require_secret_name(name: str) -> None:
    # The name is left out, as it may be NAME=value.
    if not re.fullmatch(r"[A-Za-z_]\w{0,99}", name, re.ASCII):
        raise Refusal(
            "invalid_input",
            "A secret's name is a variable's: letters, digits and underscores, as in DATABASE_URL. "
            "Give the name alone.",
        )
    if _RESERVED.fullmatch(name):
        raise Refusal(
            "invalid_input",
            f"{name} sets up the kernel, so it cannot be a secret. Use another name.",
        )


def parts_to_hide(value: str) -> set[str]:
    """The value and, if it is a whole file such as a private key, the credentials in it."""
    inner = credentials_in(value) if "\n" in value or value.startswith("{") else ()
    return set(filter(is_worth_hiding, [value, *inner]))


def may_have(caller: Caller, name: str) -> bool:
    """Whether this caller's code may get the secret. A token is for handing out, so it gets few."""
    policy = caller.policy
    if policy.secrets is None:
        return not (policy.is_strict or caller.token)
    return name in policy.secrets


class SecretVault:
    """Sets, lists and removes secrets, and keeps a redactor that knows each owner's."""

    def __init__(self, store: Store, servers_own: Redactor) -> None:
        self._store = store
        self._by_owner: dict[SecretOwner, dict[str, Secret]] = {}
        self._redactors: dict[SecretOwner, Redactor] = defaultdict(
            lambda: Redactor(label=SECRET_LABEL, parent=servers_own)
        )
        # Without the server's own tokens, which a reply's links need, and without plain words,
        # which may be the names of files and workspaces.
        self._for_replies: dict[SecretOwner, Redactor] = defaultdict(
            lambda: Redactor(label=SECRET_LABEL, spares_plain_words=True)
        )
        # Every owner's, for the daemon's log. In a reply it would confirm a guess at another's.
        self.for_logs = Redactor(label=SECRET_LABEL, parent=servers_own)
        self.on_change = Subscribers[tuple[SecretOwner, str]]()

    def of(self, owner: SecretOwner) -> dict[str, Secret]:
        if owner not in self._by_owner:
            self._remember(owner, self._store.secrets.read(*owner))
        return self._by_owner[owner]

    def redactor_for(self, owner: SecretOwner, is_for_reply: bool = False) -> Redactor:
        # A damaged file is reported when code needs it. Until then no code has its secrets.
        with suppress(Refusal):
            self.of(owner)
        return (self._for_replies if is_for_reply else self._redactors)[owner]

    def _remember(self, owner: SecretOwner, by_name: dict[str, Secret]) -> None:
        """An earlier value stays masked, as a kernel may still hold it."""
        self._by_owner[owner] = dict(sorted(by_name.items()))
        parts = [part for secret in by_name.values() for part in parts_to_hide(secret.value)]
        for redactor in (self._redactors[owner], self.for_logs, self._for_replies[owner]):
            redactor.add(*parts)

    def set(self, owner: SecretOwner, name: str, value: str) -> None:
        require_secret_name(name)
        value, present = _checked(value), self.of(owner)
        if name not in present and len(present) >= _MOST_SECRETS:
            raise Refusal(
                "too_large", f"A root may have {_MOST_SECRETS} secrets. Remove one of them first."
            )
        if name not in present or present[name].value != value:
            self._store_all(owner, {**present, name: Secret(value)}, "secret.set", name)
        self.on_change.notify((owner, name))

    def remove(self, owner: SecretOwner, name: str) -> None:
        require_secret_name(name)
        if name not in (present := self.of(owner)):
            raise Refusal(
                "not_found", f"{owner.root} has no secret {name}. See `cellwright secret list`."
            )
        left = {other: secret for other, secret in present.items() if other != name}
        self._store_all(owner, left, "secret.removed", name)
        self.on_change.notify((owner, name))

    def move(self, owner: SecretOwner, root: str) -> None:
        """Gives them to another root. One that has another value there stays where it is."""
        heir = owner._replace(root=root)
        theirs, ours = self.of(heir), self.of(owner)
        merged = {**ours, **theirs}
        left = {name: one for name, one in ours.items() if merged[name].value != one.value}
        for whose, by_name in ((heir, merged), (owner, left)):
            self._store.secrets.write(*whose, by_name)
            self._remember(whose, by_name)
        for name in ours.keys() - theirs.keys():
            self.on_change.notify((heir, name))

    def _store_all(
        self, owner: SecretOwner, by_name: dict[str, Secret], event_type: str, name: str
    ) -> None:
        with self._store.transaction():
            self._store.events.append(None, PERSON, event_type, {"name": name, **owner._asdict()})
            self._store.secrets.write(*owner, by_name)
        self._remember(owner, by_name)


def _checked(value: str) -> str:
    """The value, without the line end that a pipe or a paste adds."""
    value = value.rstrip("\r\n")
    if not value.strip():
        raise Refusal("invalid_input", "The value is empty. Type it, or pipe it in.")
    if re.search("[\0\ud800-\udfff]", value):
        raise Refusal("invalid_input", "A secret has to be UTF-8 text. Give this one in base64.")
    if byte_length(value) > _LARGEST_BYTES:
        raise Refusal(
            "too_large",
            f"A secret may have {size(_LARGEST_BYTES)}. Keep this one in a secret file.",
        )
    return value
