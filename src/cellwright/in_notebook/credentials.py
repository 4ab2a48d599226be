"""The two secrets of `start()`: from an argument, the environment or Colab's secrets."""

import importlib
import os
import re
import secrets
import sys

from cellwright.errors import Refusal

_FITS_A_URL = re.compile(r"[\w.~+=/!$&*@-]{15,499}[\w~+=!$&*@-]", re.ASCII)


class _Unreadable(Exception):
    """Raised when a Colab secret may exist but cannot be read. The message says why."""


def is_on_colab() -> bool:
    """Whether this is Colab's kernel, whose class comes from the package google.colab."""
    return "google.colab" in sys.modules


def token(given: str | None) -> str:
    try:
        found = given or _variable("CELLWRIGHT_AUTH_TOKEN") or _stored("MCP_AUTH_TOKEN")
    except _Unreadable as cause:
        print(f"{cause}, so the URL has a new token.")
        found = None
    if found and not _FITS_A_URL.fullmatch(found):
        raise Refusal(
            "invalid_input",
            f"{'The token' if given else 'MCP_AUTH_TOKEN or CELLWRIGHT_AUTH_TOKEN'} needs 16 to "
            "500 characters that fit in a URL. secrets.token_urlsafe() makes such a token.",
        )
    return found or secrets.token_urlsafe()


def ngrok_authtoken() -> str:
    try:
        if found := _stored("NGROK_AUTHTOKEN"):
            return found
        cause = "ngrok needs the authtoken from its dashboard"
    except _Unreadable as unreadable:
        cause = str(unreadable)
    place = "Colab secret" if is_on_colab() else "variable"
    raise Refusal(
        "needs_sign_in", f"{cause}. Give it as the {place} NGROK_AUTHTOKEN, or as ngrok_authtoken=."
    )


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _stored(name: str) -> str:
    return _variable(name) or (_colab_secret(name) if is_on_colab() else "")


def _colab_secret(name: str) -> str:
    """Reads a Colab secret. Only for the starting cell, as Colab drops prompt answers meanwhile."""
    userdata = importlib.import_module("google.colab.userdata")
    try:
        return str(userdata.get(name) or "").strip()
    except userdata.SecretNotFoundError:
        return ""
    except userdata.NotebookAccessError:
        raise _Unreadable(f"This notebook has no access to the secret {name}") from None
    except importlib.import_module("google.colab.errors").Error:
        raise _Unreadable(f"No Colab page answered for the secret {name}") from None
