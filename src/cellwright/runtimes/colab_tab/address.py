"""The runtime's name, which says which notebook to open, and the page that opens it."""

import re
import subprocess
import sys
import threading
from collections.abc import Mapping

from cellwright.errors import Refusal
from cellwright.text import shorten

ORIGINS = ("https://colab.research.google.com", "https://colab.google.com")
NAME = "colab-tab"
_ID = r"(?P<id>[\w-]{10,100})"
_DRIVE_URLS = (
    rf"https://colab(\.research)?\.google\.com(/u/\d+)?/drive/{_ID}/?([?#].*)?",
    rf"https://drive\.google\.com/file(/u/\d+)?/d/{_ID}(/\w*)?([?#].*)?",
    rf"https://drive\.google\.com/open\?id={_ID}([&#].*)?",
    rf"drive/{_ID}",
)


def canonical_name(runtime: str) -> str:
    """`colab-tab` or `colab-tab:drive/ID`."""
    name, _, given = (part.strip() for part in runtime.partition(":"))
    if name.lower() == NAME:
        if not given:
            return NAME
        for pattern in _DRIVE_URLS:
            if match := re.fullmatch(pattern, given, re.ASCII):
                return f"{NAME}:drive/{match['id']}"
    if "/" in given:
        # The rest may be the token of another server's link.
        cause = (
            f"{shorten(given.partition('#')[0], 120)!r} is not the URL of a notebook in Drive, as "
            f'{ORIGINS[0]}/drive/ID is. Use runtime="{NAME}" alone: its reply says how to connect '
            "any notebook that is open."
        )
    else:
        cause = (
            f"{NAME} has no options, other than a notebook's URL. Only the person can choose a "
            "tab's hardware, with Runtime > Change runtime type."
        )
    raise Refusal("invalid_input", cause)


def page_for(runtime: str) -> str:
    """The URL to open. Of the given URL's options it keeps only the choice of Google account."""
    path = canonical_name(runtime).partition(":")[2] or "notebooks/empty.ipynb"
    user = re.search(r"(?:/u/|[?&]authuser=)(\d{1,2})\b", runtime, re.ASCII)
    return f"{ORIGINS[0]}/{path}" + (f"?authuser={user[1]}" if user else "")


def open_in_browser(link: str, variables: Mapping[str, str]) -> None:
    """Opens a link from a new process, as the caller's desktop may not be the daemon's."""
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
