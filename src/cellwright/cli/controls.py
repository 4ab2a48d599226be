"""The commands that ask the daemon: run, list, log, close and shutdown."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from cellwright.daemon.link import connect
from cellwright.errors import Refusal
from cellwright.settings import Settings, resolve, seconds
from cellwright.text import count, encodable, some


def _ask(settings: Settings, command: str, **arguments: object) -> Iterator[dict[str, Any]]:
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
        log = settings.home / "daemon.log"
        raise Refusal("runtime_lost", f"The daemon broke off. {log} may say why; try again.")


def list_workspaces(options: Namespace, values: dict[str, str]) -> int:
    workspaces = [message["item"] for message in _ask(resolve(values), "list")]
    if options.json:
        print(json.dumps(workspaces, indent=2))
    elif not workspaces:
        print("No workspaces yet.")
    else:
        headers = ("Workspace", "Status", "Runtime", "Expires", "Notebook")
        table = Table(*(Column(h, overflow="fold") for h in headers), box=None, pad_edge=False)
        for item in workspaces:
            notebook = os.path.join(item["root"], item["notebook"])
            row = (item["workspace"], item["status"], item["runtime"], item["expires_at"], notebook)
            table.add_row(*map(Text, row))
        Console(width=None if sys.stdout.isatty() else 10_000).print(table)
    return 0


def log(options: Namespace, values: dict[str, str]) -> int:
    filters = {"workspace": options.workspace, "event_type": options.type, "last": options.last}
    events = _ask(resolve(values), "log", **filters)
    if options.json:
        print(json.dumps([event["item"] for event in events], indent=2))
    else:
        for event in events:
            print(encodable(event["line"]))
    return 0


def close(options: Namespace, values: dict[str, str]) -> int:
    for message in _ask(resolve(values), "close", workspace=options.workspace):
        item = message["item"]
        notebook = os.path.join(item["root"], item["notebook"])
        print(f"Closed {item['workspace']}. The notebook is {notebook}.")
    return 0


def shutdown(options: Namespace, values: dict[str, str]) -> int:
    settings = resolve(values)
    # With no daemon, one is still started if there is a store: kernels may be waiting for it.
    if not (settings.home / "store.db").exists():
        print("Nothing is running.")
        return 0
    for message in _ask(settings, "shutdown"):
        closed = message["item"]
        print(f"Closed {some(closed) if closed else 'no workspaces'}, and stopped the daemon.")
    return 0


def run(options: Namespace, values: dict[str, str]) -> int:
    notebook = Path(options.notebook).resolve()
    if not notebook.is_file():
        raise Refusal("not_found", f"There is no file {options.notebook}. Name an .ipynb.")
    settings = resolve(values)
    if "root" not in values and not notebook.is_relative_to(settings.root):
        settings = resolve({**values, "root": str(notebook.parent)})
    messages = _ask(
        settings,
        "run",
        notebook=str(notebook),
        inputs=[os.path.abspath(path) for path in options.input],
        output=options.output and os.path.realpath(options.output),
        in_place=options.in_place,
        timeout=options.timeout and seconds("timeout", options.timeout),
    )
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    with console.status("starting") as spinner:
        for message in messages:
            if "progress" in message:
                spinner.update(Text(message["progress"]))
            elif "line" in message:
                console.print(message["line"])
            else:
                result = message["item"]
    if result["report"]:
        console.print(result["report"])
    print(f"Notebook: {result['notebook']}")
    if files := result["files"]:
        print(f"{count(len(files), 'file')} written in {result['folder']}: {some(files)}")
    return 0 if result["status"] == "ok" else 1
