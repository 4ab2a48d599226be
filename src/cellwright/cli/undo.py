"""`cellwright undo`."""

from argparse import Namespace

from cellwright.cli.daemon_client import ask
from cellwright.settings import resolve
from cellwright.text import printable


def undo(options: Namespace, values: dict[str, str]) -> int:
    named = {"run": options.run, "workspace": options.name, "subject": options.subject}
    for message in ask(resolve(values), "undo", **named):
        print(printable(message["line"]))
    return 0
