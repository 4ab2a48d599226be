"""The runtime's name, which says which notebook to open, and the link that opens it."""

import re
import subprocess
import sys
import threading
from collections.abc import Mapping
from urllib.parse import urlsplit

from cellwright.errors import Refusal
from cellwright.text import shorten

ORIGINS = ("https://colab.research.google.com", "https://colab.google.com")
_NAME = "colab-tab"
_DRIVE_PATHS = {
    **dict.fromkeys(ORIGINS, r"/drive/([\w-]{10,100})/?"),
    "https://drive.google.com": r"/file(?:/u/\d+)?/d/([\w-]{10,100})(?:/\w*)?",
}


def spelled_out(runtime: str) -> str:
    """`colab-tab` or `colab-tab:drive/ID`. Of a URL only the id is kept."""
    name, _, given = (part.strip() for part in runtime.partition(":"))
    if name.lower() == _NAME and not given:
        return _NAME
    try:
        url = urlsplit(f"{ORIGINS[0]}/{given}" if given.startswith("drive/") else given)
        pattern = _DRIVE_PATHS[f"{url.scheme}://{url.netloc}"]
    except (ValueError, KeyError):
        pattern = None
    if name.lower() == _NAME and pattern and (match := re.fullmatch(pattern, url.path, re.ASCII)):
        return f"{_NAME}:drive/{match[1]}"
    raise Refusal(
        "invalid_input",
        f"{shorten(runtime, 120)!r} names no notebook in Drive. Use {_NAME} for a new notebook, or "
        f"{_NAME}:{ORIGINS[0]}/drive/ID. Only the person can choose a tab's hardware, with "
        "Runtime > Change runtime type.",
    )


def link_to(runtime: str, token: str, port: int) -> str:
    """A browser keeps the fragment to itself, so the token does not go to Google's servers."""
    path = runtime.partition(":")[2] or "notebooks/empty.ipynb"
    return f"{ORIGINS[0]}/{path}#mcpProxyToken={token}&mcpProxyPort={port}"


def open_in_browser(link: str, variables: Mapping[str, str]) -> None:
    """In a process of its own, as the desktop is the caller's and may not be the daemon's."""
    # Without a display, Python would start a text browser.
    if sys.platform == "darwin" or variables.keys() & {"BROWSER", "DISPLAY", "WAYLAND_DISPLAY"}:
        opener = subprocess.Popen(
            [sys.executable, "-I", "-m", "webbrowser", link],
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        threading.Thread(target=opener.wait, daemon=True).start()
