"""`cellwright take-over` and `cellwright hand-back`."""

from argparse import Namespace

from cellwright.cli.daemon_client import ask
from cellwright.settings import resolve


def take_over(options: Namespace, values: dict[str, str]) -> int:
    return _tell(options, values, "take_over")


def hand_back(options: Namespace, values: dict[str, str]) -> int:
    return _tell(options, values, "hand_back", note=options.note)


def _tell(options: Namespace, values: dict[str, str], command: str, **more: str) -> int:
    named = {"workspace": options.workspace, "subject": options.subject}
    for message in ask(resolve(values), command, **named, **more):
        print(message["line"])
    return 0
