"""Stands in for ngrok's SDK, with its folder on PYTHONPATH. It opens no tunnel.

It records what it was asked for in the file that NGROK_STAND_IN_RECORD names, if any.
"""

import asyncio
import json
import os
from pathlib import Path
from types import SimpleNamespace

AUTHTOKEN = "ngrok-authtoken-of-the-stand-in"
RANDOM_DOMAIN = "0a1b.ngrok-free.example"


def forward(address, *, authtoken, domain=RANDOM_DOMAIN):
    """As the SDK does inside a running loop, it gives an awaitable."""
    return asyncio.to_thread(_forward, address, authtoken, domain)


def _forward(address, authtoken, domain):
    if authtoken != AUTHTOKEN:
        said = f"The authtoken is not valid.\nYour authtoken: {authtoken}"
        raise ValueError("failed to connect session", said, "ERR_NGROK_105")
    if record := os.environ.get("NGROK_STAND_IN_RECORD"):
        Path(record).write_text(json.dumps({"address": address, "domain": domain}))
    return SimpleNamespace(url=lambda: f"https://{domain}")
