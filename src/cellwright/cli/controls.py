"""The commands run, list, log, close, undo, take-over and hand-back."""

import json
import os
import shlex
import sys
from argparse import Namespace
from datetime import UTC, datetime
from pathlib import Path

from cellwright.cli.daemon_client import answer, ask, items_of, print_table
from cellwright.cli.no_sandbox import asking_if_no_sandbox
from cellwright.errors import Refusal
from cellwright.settings import resolve, seconds
from cellwright.text import count, printable, some


def list_workspaces(options: Namespace, values: dict[str, str]) -> None:
    workspaces = items_of(resolve(values), "list")
    if options.json:
        print(json.dumps(workspaces, indent=2))
    elif not workspaces:
        print("No workspaces yet.")
    else:
        rows, has_team = [], any(item["subject_id"] != "local" for item in workspaces)
        for item in workspaces:
            notebook = os.path.join(item["root"], item["notebook"])
            unreleased = item.get("holds_machine") and item["status"] in ("COMPLETED", "EXPIRED")
            status = item["status"] + (", machine not released yet" if unreleased else "")
            status += "" if os.path.isdir(item["root"]) else ", project moved or deleted"
            status += ", taken over" if item.get("taken_over") else ""
            row = [item["workspace"], status, item["runtime"], item["expires_at"], notebook]
            rows.append([*row, item["subject_id"]] if has_team else row)
        headers = ["Workspace", "Status", "Runtime", "Expires", "Notebook"]
        print_table([*headers, "Subject"] if has_team else headers, rows)


def _moment(text: str) -> float:
    """Parses the time of --since. It is UTC unless it names a zone, like the log itself."""
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise Refusal(
            "invalid_input", f"--since got {text!r}. Write it like 2026-03-01T12:00Z."
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def log(options: Namespace, values: dict[str, str]) -> None:
    filters = {"workspace": options.workspace, "event_type": options.type, "last": options.last}
    if options.actor or options.since:
        filters.update(actor=options.actor, since=_moment(options.since) if options.since else 0)
    if options.subject:
        filters.update(subject=options.subject)
    events = ask(resolve(values), "log", **filters)
    if options.json:
        print(json.dumps([event["item"] for event in events], indent=2))
    else:
        for event in events:
            print(json.dumps(event["item"]) if options.jsonl else printable(event["line"]))


def close(options: Namespace, values: dict[str, str]) -> int:
    if not (options.workspace or options.release):
        raise Refusal("invalid_input", "Name a workspace to close. See `cellwright list`.")
    given = {key: value for key in ("release", "subject") if (value := getattr(options, key))}
    if item := answer(ask(resolve(values), "close", workspace=options.workspace, **given)):
        notebook = os.path.join(item["root"], item["notebook"])
        print(f"Closed {item['workspace']}. The notebook is {notebook}.")
    return int(bool(item and item.get("holds_machine")))


@asking_if_no_sandbox
def run(options: Namespace, values: dict[str, str]) -> int:
    notebook, usual = Path(options.notebook).resolve(), resolve(values)
    if not notebook.is_file():
        raise Refusal("not_found", f"There is no file {options.notebook}. Name an .ipynb.")
    parameters = None
    if options.parameter or options.raw_parameter or options.parameters_file:
        # Slow to import, and the other commands here do not need it.
        from cellwright.cli.parameter_values import given_values

        parameters = given_values(options)
    (project,) = items_of(
        usual, "find_project", notebook=str(notebook), is_root_set="root" in values
    )
    messages = ask(
        resolve({**values, "root": project["root"]}),
        "run",
        notebook=str(notebook),
        inputs=[path if "://" in path else os.path.abspath(path) for path in options.input],
        output=options.output and os.path.realpath(options.output),
        in_place=options.in_place,
        timeout=options.timeout and seconds("timeout", options.timeout),
        start=project["start"],
        typed_in=os.getcwd(),
        parameters=parameters,
        publish=options.publish,
    )
    try:
        result = answer(messages)
    except KeyboardInterrupt:
        print("Stopping. The daemon saves the notebook and releases the machine.", file=sys.stderr)
        raise
    if result["report"]:
        print(printable(result["report"]), file=sys.stderr)
    if result["unchanged"]:
        print(f"{result['unchanged']} is as it was. The partial result: {result['notebook']}")
    else:
        print(f"Notebook: {result['notebook']}")
    if result["bundle"]:
        print(f"Bundle: {result['bundle']}\nDigest: {result['digest']}")
    elif options.publish:
        print("No bundle was published.")
    if result["changed"]:
        undo = ["cellwright", "undo", result["run"], "--workspace", result["workspace"]]
        undo += ["--root", project["root"]] if project["root"] != os.getcwd() else []
        print(f"In {project['root']}: {printable(result['changed'])}.")
        print(f"To take that back: {shlex.join(undo)}")
    if left := result["left"]:
        print(f"{count(len(left), 'file')} left in {result['folder']}: {printable(some(left))}")
        print(f"That folder expires at {result['expires_at']}.")
    is_done = result["status"] == "ok" and (result["bundle"] or not options.publish)
    return 0 if is_done and result["is_tidy"] else 1


def undo(options: Namespace, values: dict[str, str]) -> None:
    _print_lines(options, values, "undo", run=options.run, workspace=options.name)


def relocate(options: Namespace, values: dict[str, str]) -> None:
    # Not resolved, as a link may lead from the old place to the new one.
    for message in ask(resolve(values), "relocate", old=os.path.abspath(options.old)):
        print(printable(message["line"]))


def take_over(options: Namespace, values: dict[str, str]) -> None:
    _print_lines(options, values, "take_over", workspace=options.workspace)


def hand_back(options: Namespace, values: dict[str, str]) -> None:
    _print_lines(options, values, "hand_back", workspace=options.workspace, note=options.note)


def _print_lines(options: Namespace, values: dict[str, str], command: str, **given: str) -> None:
    for message in ask(resolve(values), command, subject=options.subject, **given):
        print(printable(message["line"]))
