"""`cellwright open`: signs the person's browser in."""

import os
import sys
import webbrowser
from argparse import Namespace

from cellwright.cli.daemon_client import items_of
from cellwright.errors import Refusal
from cellwright.settings import resolve
from cellwright.text import count, duration


def open_pages(options: Namespace, values: dict[str, str]) -> None:
    settings = resolve(values)
    if options.sign_out:
        if options.workspace or options.subject or options.print:
            raise Refusal("invalid_input", "--sign-out is for every browser. Give it by itself.")
        (browsers,) = items_of(settings, "sign_out")
        print(f"Signed out {count(browsers, 'browser')}.")
        return
    (link,) = items_of(settings, "open", workspace=options.workspace, subject=options.subject)
    if not options.print and _has_browser() and webbrowser.open(link["url"]):
        print("Opened in your browser. If nothing appears, add --print for a link.")
        return
    print(link["url"], flush=True)
    print(
        f"This link signs one browser in, within {duration(link['seconds'])}. Whoever opens it "
        "acts as you, so keep it from your agent.",
        file=sys.stderr,
    )


def _has_browser() -> bool:
    """Whether a graphical browser can open. A text browser would use up the one-time link."""
    return any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
