"""Hides passwords and other known secrets in text, before it is stored, logged or shown."""

import json
from collections.abc import Iterable
from typing import Any

from cellwright.text import encodable

# Hiding a shorter one would mangle ordinary output, and so give it away.
_SHORTEST = 4
_IMAGES = ("image/png", "image/jpeg")


class Redactor:
    """Replaces each secret that it or its parent knows with a label."""

    def __init__(
        self,
        secrets: Iterable[str] = (),
        label: str = "[password]",
        parent: "Redactor | None" = None,
    ) -> None:
        self._own = set(secrets)
        self._label = label
        self._parent = parent

    @property
    def secrets(self) -> set[str]:
        return self._own | (self._parent.secrets if self._parent else set())

    def add(self, *secrets: str) -> None:
        for secret in secrets:
            if len(secret) >= _SHORTEST:
                self._own |= {secret, repr(secret)[1:-1], json.dumps(secret)[1:-1]}

    def redact(self, value: Any) -> Any:
        """Text or JSON without the secrets, and with only characters that can be stored."""
        # Longest first, or a secret that starts with another would keep its ending.
        return self._replace(value, sorted(self.secrets, key=len, reverse=True))

    def _replace(self, value: Any, secrets: list[str]) -> Any:
        if isinstance(value, str):
            for secret in secrets:
                value = value.replace(secret, self._label)
            return encodable(value)
        if isinstance(value, dict):
            return {k: v if k in _IMAGES else self._replace(v, secrets) for k, v in value.items()}
        if isinstance(value, list):
            return [self._replace(item, secrets) for item in value]
        return value
