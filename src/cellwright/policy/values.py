"""Values in a policy file, as people type them. Each arrives as text, so `2.10` stays `2.10`."""

import ipaddress
import re
from collections.abc import Callable
from typing import Annotated

from pydantic import BeforeValidator

from cellwright.amounts import byte_count, number, seconds, whole_number

_HOST = re.compile(
    r"(?P<host>\[[0-9a-f:.]+\]|(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*)\.?(:(?P<port>\d+))?"
)


def destinations(value: object) -> list[tuple[str, int]]:
    """Parses a host into (host, port) pairs. With no port or scheme, it gets 443 and 80."""
    text = str(value).strip().lower()
    scheme, _, rest = text.rpartition("://")
    match = _HOST.fullmatch(rest.removesuffix("/"))
    ports = {"": [443, 80], "https": [443], "http": [80]}.get(scheme)
    if not match or not ports or not 0 < int(match["port"] or 1) < 65536:
        raise ValueError("is not a host. Write it like data.example.com:443, with no path")
    host = match["host"]
    if host.startswith("["):
        host = str(ipaddress.ip_address(host[1:-1]))
    return [(host, port) for port in ([int(match["port"])] if match["port"] else ports)]


def spelled(change_case: Callable[[str], str]) -> BeforeValidator:
    return BeforeValidator(lambda value: change_case(re.sub("[- ]", "_", str(value).strip())))


def _listed(value: object) -> object:
    if value == "":
        raise ValueError("is empty. Write [] for none, or remove it")
    return value if isinstance(value, list | tuple) else [value]


Listed = BeforeValidator(_listed)
Seconds = Annotated[float, BeforeValidator(seconds)]
SecondsOrZero = Annotated[float, BeforeValidator(lambda value: seconds(value, least=0))]
Bytes = Annotated[int, BeforeValidator(byte_count)]
Number = Annotated[float, BeforeValidator(number)]
Count = Annotated[int, BeforeValidator(whole_number)]
Destinations = Annotated[list[tuple[str, int]], BeforeValidator(destinations)]
