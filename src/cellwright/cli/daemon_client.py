"""What the commands share: asking the daemon, and showing what it answers."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

from cellwright.daemon.link import connect
from cellwright.errors import Refusal
from cellwright.settings import Settings
from cellwright.text import printable


def ask(settings: Settings, command: str, **arguments: object) -> Iterator[dict[str, Any]]:
    with closing(connect(settings, "control", "command-line")) as link:
        link.send({"command": command, "arguments": arguments})
        done = False
        with suppress(ConnectionResetError):
            for line in link.lines:
                message = json.loads(line)
                if "error" in message:
                    raise Refusal(message["error"], message["message"])
                done |= "done" in message
                if not done:
                    yield message
    if not done:
        # The daemon died. Start another, to finish its work and release this command's machine.
        with suppress(Refusal, OSError):
            connect(settings, "control", "command-line").close()
        log = settings.home / "daemon.log"
        raise Refusal("runtime_lost", f"The daemon broke off. {log} may say why; try again.")


def items_of(settings: Settings, command: str, **arguments: object) -> list[Any]:
    return [message["item"] for message in ask(settings, command, **arguments)]


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    # Slow to import, and most commands draw nothing.
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(h, overflow="fold") for h in headers), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def answer(messages: Iterator[dict[str, Any]]) -> Any:
    """Prints progress and notes, and returns the command's one item, if it has one."""
    from rich.console import Console
    from rich.text import Text

    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    item = None
    with console.status("starting") as spinner:
        for message in messages:
            if "progress" in message:
                spinner.update(Text(printable(message["progress"])))
            elif "line" in message:
                console.print(printable(message["line"]))
            else:
                item = message["item"]
    return item
