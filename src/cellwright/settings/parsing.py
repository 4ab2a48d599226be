"""Parsers for settings. Each raises ValueError with the cause and the fix."""

import json
import math
import os
import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cellwright import amounts
from cellwright.errors import Refusal

TOOLSETS = ("notebook", "files", "colab")
NAMED_POLICIES = ("personal", "strict")
BASE_PYTHON = "base"


def invalid(name: str, reason: str) -> Refusal:
    return Refusal("invalid_input", f"The setting {name} is wrong: {reason}")


def checked(name: str, parse: Callable[[str], Any], value: str) -> Any:
    try:
        return parse(value)
    except ValueError as error:
        raise invalid(name, str(error)) from None


def seconds(name: str, value: str) -> float:
    return float(checked(name, duration, value))


def switch(values: Mapping[str, str], name: str) -> bool:
    return bool(checked(name, boolean, values.get(name, "false")))


def wants_http(values: Mapping[str, str]) -> bool:
    transport = values.get("transport", "stdio").lower().replace("_", "-")
    if transport not in ("stdio", "http", "streamable-http"):
        raise invalid("transport", f"got {transport!r}. Choose stdio, or http for Streamable HTTP.")
    return transport != "stdio"


def path(value: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(value)))


def file(value: str) -> str:
    return value and str(path(value))


def folder(value: str) -> Path:
    if not (found := path(value)).is_dir():
        raise ValueError(f"{found} is not a folder. Create it, or name another.")
    return found


def policy_name(value: str) -> str:
    return value.lower() if value.lower() in NAMED_POLICIES else str(path(value))


def interpreter(value: str) -> str:
    if value == BASE_PYTHON:
        return value
    named = os.path.expanduser(value)
    found = shutil.which(named) or shutil.which(os.path.join(named, "bin", "python"))
    if found is None:
        raise ValueError(f"{value} is not an executable. Name a Python, an environment or `base`.")
    # Not resolved: a virtual environment is recognised by the link's own place.
    return os.path.abspath(found)


def executable(value: str) -> str | None:
    """Returns a program's absolute path. It is not checked here, as only a sign-in needs it."""
    value = os.path.expanduser(value)
    return os.path.abspath(shutil.which(value) or value) if value else None


def toolsets(value: str) -> tuple[str, ...]:
    names = value.lower().replace(",", " ").split()
    if not names or not set(names) <= set(TOOLSETS):
        raise ValueError(f"got {value!r}. Choose among {', '.join(TOOLSETS)}.")
    return tuple(names)


def jupyter_urls(value: str) -> dict[str, str]:
    return _urls(value, r"(?i)https?://[^/?#]", "https://host/?token=TOKEN")


def store_urls(value: str) -> dict[str, str]:
    return _urls(value, r"[a-z][a-z0-9]*://[^?]", "s3://bucket/prefix")


def _urls(value: str, start: str, example: str) -> dict[str, str]:
    urls = {}
    for number, item in enumerate(filter(str.strip, value.split(",")), 1):
        name, _, url = (part.strip() for part in item.partition("="))
        # The message leaves the entry out, as it may hold a secret.
        if not re.fullmatch(r"[\w.-]+", name) or not re.match(start, url):
            raise ValueError(f"write entry {number} as NAME={example}.")
        urls[name] = url
    return urls


def profiles(value: str) -> str:
    with suppress(ValueError):
        if isinstance(tables := json.loads(value or "{}"), dict) and all(
            re.fullmatch(r"[\w.-]+", name) and isinstance(one, dict) for name, one in tables.items()
        ):
            return value
    raise ValueError('write tables such as [kubernetes.NAME], or {"NAME": {"image": "IMAGE"}}.')


def size(value: str) -> int:
    with suppress(ValueError):
        return amounts.byte_count(value, least=0)
    raise ValueError(f"got {value!r}. Write it like 500MB or 8GiB, or 0 for none.")


def colab_auth(value: str) -> str:
    if value.lower() not in ("oauth2", "adc"):
        raise ValueError(f"got {value!r}. Choose oauth2 or adc.")
    return value.lower()


def project(value: str) -> str | None:
    if value and not re.fullmatch(r"[a-z0-9][a-z0-9.:-]*", value):
        raise ValueError(f"got {value!r}. Give the project's id, not its name.")
    return value or None


def boolean(value: str) -> bool:
    if (value := value.lower()) not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise ValueError(f"got {value!r}. Write true or false.")
    return value in ("true", "1", "yes", "on")


def duration(value: str) -> float:
    number = math.nan
    for read in (float, amounts.seconds):
        with suppress(ValueError):
            number = read(value)
    if not 0 < number < 1e8:
        raise ValueError(f"got {value!r}. Give a positive number of seconds, like 90 or 10m.")
    return number
