"""What others did since the caller's last reply, as the lines that open the next one."""

import difflib
import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from cellwright import limits
from cellwright.replies.truncation import NEWS_BYTES
from cellwright.replies.widgets import widget_news
from cellwright.store.records import Event
from cellwright.text import byte_length, count, duration, shorten, size, some, timestamp

_ACTORS = {"person": "a person", "file": "another program", "system": "Cellwright"}
_MOST_DIFFED_LINES = 500
_LINE_WIDTH = 80
_STARTS = ("run.queued", "widget.used")
_EDITS = ("cell.inserted", "cell.updated", "cell.deleted")


def actor_in_words(actor: str) -> str:
    return _ACTORS.get(actor, "another client")


def news_lines(events: Sequence[Event], reply_text: str = "") -> list[str]:
    events = [_without_quoted_note(event, reply_text) for event in events]
    # News of the kernel and the file must not be crowded out by a hundred edits.
    hand_backs = [event for event in events if event.type == "workspace.handed_back"]
    # The person's latest note comes first, and whole.
    opening = [event for event in hand_backs if event.data["note"]][-1:] or hand_backs[-1:]
    lines = [f"! {_hand_back(event, limits.REMARK_BYTES)}" for event in opening]
    noted = _latest_with_notes(events)
    lines += [f"! {_decision(event, limits.REMARK_BYTES)}" for event in noted]
    by_weight = sorted(
        _net_effect([event for event in events if event not in (*opening, *noted)]),
        key=lambda event: (not event.data.get("note"), event.type.startswith(("cell.", "run."))),
    )
    room = NEWS_BYTES - 350
    for index, event in enumerate(by_weight):
        if line := _line(event):
            room -= byte_length(line) + 3
            if room < 0:
                rest = by_weight[index:]
                cells = list(dict.fromkeys(e.data["cell"] for e in rest if "cell" in e.data))
                touching = f", to {shorten(some(cells, 12), 200)}" if cells else ""
                lines.append(
                    f"! {count(len(rest), 'more change')}{touching}. "
                    "See read_notebook, or workspace_status(log=N)."
                )
                break
            lines.append(f"! {line}")
    return lines


def _without_quoted_note(event: Event, reply_text: str) -> Event:
    """A refusal quotes the note of the denial that it reports, and once is enough."""
    note = event.type == "approval.denied" and event.data.get("note")
    is_quoted = note and f"They said: {note}" in reply_text
    return replace(event, data={**event.data, "note": None}) if is_quoted else event


def _latest_with_notes(events: Sequence[Event]) -> list[Event]:
    """The latest decisions whose notes there is room to give whole."""
    found, room = list[Event](), limits.REMARK_BYTES
    for event in reversed(events):
        if event.type.startswith("approval.") and event.data.get("note"):
            room -= byte_length(_decision(event, limits.REMARK_BYTES))
            if room >= 0 or not found:
                found.insert(0, event)
    return found


def _decision(event: Event, length: int) -> str:
    verb, note = event.type.partition(".")[2], event.data.get("note")
    said = f", with a note: {shorten(note, length)}" if note else "."
    return f"{actor_in_words(event.actor)} {verb} {shorten(event.data['summary'], 200)}{said}"


def _line(event: Event) -> str | None:
    who, data = actor_in_words(event.actor), event.data
    where = f" in {data.get('script', 'the file')}" if event.actor == "file" else ""
    match event.type:
        case "cell.updated" if "in_steps" in data and data["previous"] == data["source"]:
            return f"{who} edited {data['cell']}{where} (v{data['version']}); it reads as before."
        case "cell.updated":
            change = _difference(data["previous"], data["source"])
            return f"{who} edited {data['cell']}{where} (v{data['version']}): {change}"
        case "cell.inserted":
            return f"{who} added {data['cell']}{where}: {_one_line(data['source'])}"
        case "cell.deleted":
            return f"{who} deleted {data['cell']}{where}, which read: {_one_line(data['previous'])}"
        case "cell.moved":
            return f"{who} moved {data['cell']}{where}."
        case "cell.set_aside" if "script" in data:
            return (
                f"{data['script']} is older than the notebook, so its version of {data['cell']} "
                f'was set aside. read_notebook(cell="{data["cell"]}", history=true) has it.'
            )
        case "notebook.unpaired":
            return f"{data['what']} is not kept in step: {data['cause']}."
        case "cell.set_aside":
            return (
                f"{who} had typed in {data['cell']} while disconnected, and that was set aside as "
                f'the cell had changed. read_notebook(cell="{data["cell"]}", history=true) has it.'
            )
        case "notebook.conflict":
            return (
                f"The file's version of {some(data['cells'])} replaced a change that was not "
                'saved yet. workspace_status(log=5, event_type="cell") still has that.'
            )
        case "notebook.crossed":
            return (
                f"{who} was typing in {some(data['cells'])} when the same lines were changed. "
                "Their version stands: read the cell before you change it again."
            )
        case "notebook.outputs_changed":
            return f"{who} changed the outputs of {some(data['cells'])} in the file."
        case "notebook.read_in":
            return f"{count(data['cells'], 'cell')} came from the person's tab; see read_notebook."
        case "notebook.ran_in_page":
            return f"{who} ran {some(data['cells'])} in their tab; read_notebook has the output."
        case "notebook.put_back":
            return f"The tab came back without the latest of {some(data['cells'])}, now restored."
        case "machine.other_tools":
            return f"The tab has further tools, which are not used: {some(data['tools'])}."
        case "project.moved":
            return f"The project has moved here from {data['was']}."
        case "project.work_elsewhere":
            return str(data["advice"])
        case "notebook.renamed":
            return f"{data['was']} was renamed, so the notebook is now {data['path']}."
        case "notebook.missing" if data.get("by_git"):
            return (
                f"git has removed {data['path']}, as for another branch. It is written again only "
                "if you change or run a cell."
            )
        case "notebook.missing":
            return f"{data['path']} had been removed, and is written again from the store."
        case "widget.used":
            return widget_news(who, data)
        case "run.queued" if data.get("rebuilds"):
            return f"Cells ran again to rebuild the variables ({data['run']}): {_outcome(data)}"
        case "kernel.not_rebuilt":
            return (
                f"The variables of {some(data['cells'])} were not rebuilt, as code, files or the "
                "policy have changed since. run_cells() runs those cells."
            )
        case "run.queued" if "widget" in data:
            return None
        case "run.queued" if data["kind"] in ("cells", "scratch", "shell"):
            what = some(data.get("cells", [])) or _one_line(data.get("code") or data["command"])
            times = f" {data['times']} times, last as" if "times" in data else ""
            run = f"{times} {data['run']}" if times else f" ({data['run']})"
            return f"{who} ran {what}{run}: {_outcome(data)}"
        case "run.finished" if event.actor == "person":
            return f"{who}'s run {data['run']} ended: {_outcome(data)}"
        case "run.queued" if data["kind"] == "undo":
            return f"{who} undid {data['of']} ({data['run']})."
        case "project.changed":
            return f"{data['run']} {shorten(data['what'], 200)}."
        case "file.uploaded":
            path, role = shorten(data["path"], 200), "an input" if data["uri"] else data["run"]
            role = f" as {role}" if role else ""
            kept = f" The old one is kept as {data['kept']}." if data["kept"] else ""
            over = ", replacing a file" if data["replaced"] else ""
            return f"{who} uploaded {path} ({size(data['size'])}){role}{over}.{kept}"
        case "input.outdated":
            more = f" and {data['count'] - 5:,} more" if data["count"] > 5 else ""
            names = shorten(", ".join(data["paths"][:5]), 200)
            return f"{names}{more} changed under the root. The next run uses the new version."
        case "run.interrupted":
            return f"{who} interrupted {data['run']}."
        case "workspace.taken_over" if data["called_off"]:
            return (
                f"The take-over called off {some(data['called_off'])}, in whole or in part. "
                "run_cells() runs what is left."
            )
        case "workspace.handed_back" if data["note"]:
            return _hand_back(event, 300)
        case "question.answered" | "question.declined":
            verb = "answered" if event.type == "question.answered" else "declined to answer"
            said = f": {shorten(data['answer'], 200)}" if data["answer"] else "."
            whole = f' wait_for_run(run="{data["id"]}") has it all.' if said.endswith("…") else ""
            asked = shorten(_one_line(data["summary"]), 60)
            return f"{who} {verb} {data['id']} ({asked}){said}{whole}"
        case "kernel.died":
            return (
                f"The kernel died ({data['cause']}). Variables are lost; run_cells rebuilds them."
            )
        case "kernel.stopped" if "idle_seconds" in data:
            return (
                f"The kernel was stopped, as it was idle for {duration(data['idle_seconds'])}. "
                "Its variables are rebuilt before any more code runs."
            )
        case "kernel.stopped":
            return f"The kernel was stopped by {who}, so variables are lost. {data['reason']}."
        case "daemon.restarted":
            kept = "The kernel and its variables survived." if data["kernel_alive"] else ""
            cut = f" It cut short {some(data['runs'])}; see wait_for_run." if data["runs"] else ""
            return f"The daemon stopped and was started again.{cut} {kept}".strip()
        case "machine.lost":
            files = "so is what code wrote on that machine: files are as they were before it"
            if (age := data.get("copy_seconds")) is not None:
                files = (
                    f"files are as they were copied back {duration(age)} earlier, which leaves out "
                    "any that was being written"
                )
            return (
                f"{data['cause']}. The notebook is safe; variables are lost, and {files}. The next "
                "run gets a new machine, and run_cells rebuilds."
            )
        case "machine.drive_unflushed":
            return (
                "The machine went before Drive was flushed, so its latest writes may not have "
                "reached Drive. Check those files there."
            )
        case "machine.other_image":
            return (
                f"The runtime version {data['wanted']} could not be had again, so this machine has "
                "the latest image, whose packages may differ."
            )
        case "machine.released" | "machine.detached":
            return _machine_release(event)
        case "budget.warning":
            return f"The budget is running out: {data['what']}."
        case "budget.exceeded" if data["action"] == "TERMINATE":
            return f"{data['message']} The workspace is saved and closed."
        case "budget.exceeded":
            return f"The workspace's code was paused, with {data['what']}."
        case "approval.approved" | "approval.denied" | "approval.revoked":
            return _decision(event, 300)
        case "workspace.stopped":
            return f"{who} pressed Stop, which ended {some(data['runs'])}. Ask before repeating it."
        case "workspace.moved":
            return f"{who} moved the workspace from {data['was']} to {data['runtime']}."
        case "workspace.closed":
            return f"{who} closed the workspace."
        case "workspace.resumed" if event.actor == "person":
            return "a person reopened the workspace. Variables are lost; run_cells rebuilds them."
        case "workspace.expired":
            kept = " Resuming it names the files that were kept." if data.get("kept") else ""
            gone = "its folder is gone, the notebook stays"
            return f"The workspace expired at {data['at']}: {gone}.{kept}"
    return None


def _hand_back(event: Event, length: int) -> str:
    note = shorten(event.data["note"], length)
    return f"a person handed the workspace back{f', with a note: {note}' if note else '.'}"


def _outcome(data: dict[str, Any]) -> str:
    status = data.get("status", "still going").replace("_", " ")
    at = f" at {data['at']}" if "at" in data and data.get("cells") != [data["at"]] else ""
    details = f'; wait_for_run(run="{data["run"]}") shows why' if status == "error" else ""
    return f"{status}{at}{details}."


def _machine_release(event: Event) -> str | None:
    data = event.data
    # A run reports its own release, and a machine that never held the files is no news.
    if data.get("run") or not (data.get("copied_back") is not None or data.get("drive_flushed")):
        return None
    state = "released" if event.type == "machine.released" else "left running"
    text = f"The machine was {state}. {data['reason']}."
    if data.get("copied_back") is not None:
        left = f", except {shorten(some(data['left']), 400)}" if data["left"] else ""
        text += f" Its files were copied back{left}."
    return f"{text} Drive has all that was written to it." if data.get("drive_flushed") else text


def _one_line(source: str) -> str:
    return shorten(source[:200].strip().replace("\n", " ⏎ "), 100)


def _difference(old: str, new: str) -> str:
    before, after = old.splitlines(), new.splitlines()
    if max(len(before), len(after)) > _MOST_DIFFED_LINES:
        return f"now {count(len(after), 'line')}; read_notebook shows it"
    changed = []
    opcodes = difflib.SequenceMatcher(None, before, after).get_opcodes()
    for tag, start, end, new_start, new_end in opcodes:
        if tag != "equal":
            # In pairs, so that a cut leaves some of the new text too.
            for pair in zip_longest(before[start:end], after[new_start:new_end]):
                changed += _signed(*pair)
    more = f"  and {count(len(changed) - 4, 'more line')}" if len(changed) > 4 else ""
    return "  ".join(changed[:4]) + more or "its kind or line endings changed"


def _signed(old: str | None, new: str | None) -> list[str]:
    """A changed line as -old and +new. A long one starts just before the difference."""
    skip = 0
    if old and new and max(len(old), len(new)) >= _LINE_WIDTH:
        pairs = enumerate(zip_longest(old, new))
        alike = next((index for index, (a, b) in pairs if a != b), 0)
        skip = alike - _LINE_WIDTH // 4 if alike > _LINE_WIDTH // 2 else 0
    return [
        shorten(f"{sign}{'…' if skip else ''}{line[skip:]}", _LINE_WIDTH)
        for sign, line in (("-", old), ("+", new))
        if line is not None
    ]


def log_line(event: Event, width: int) -> str:
    details = " ".join(
        f"{key}={shorten(json.dumps(value, ensure_ascii=False), width)}"
        for key, value in event.data.items()
    )
    return f"{timestamp(event.time)} {event.actor} {event.type} {details}".rstrip()


def _net_effect(events: Sequence[Event]) -> list[Event]:
    """Merges repeated edits, moves and runs. A merged event takes the place of its last part."""
    kept: dict[object, Event] = {}
    # For each cell, who edited it last, and how often that has changed.
    editors: dict[str, tuple[str, int]] = {}
    for event in _with_pastes(_with_outcomes(_with_uploads_once(events))):
        data = event.data
        key: object = (event.id, event.time)
        if event.type in _EDITS:
            actor, turn = editors.get(data["cell"], (event.actor, 0))
            editors[data["cell"]] = (event.actor, turn + (actor != event.actor))
            key = ("edit", data["cell"], editors[data["cell"]])
        elif event.type == "cell.moved":
            key = ("move", data["cell"], event.actor)
        elif event.type == "run.queued" and data.get("cells"):
            key = ("run", event.actor, *data["cells"])
        elif event.type == "widget.used":
            key = ("widget", data["widget"], *data["changed"])
        earlier = kept.pop(key, None)
        if net := _together(earlier, event) if earlier else event:
            kept[key] = net
    return list(kept.values())


def _with_outcomes(events: Sequence[Event]) -> list[Event]:
    """Folds a run's end and interruption into its start event, if that is among the events."""
    started = {event.data["run"] for event in events if event.type in _STARTS}
    ends = {event.data["run"]: event.data for event in events if event.type == "run.finished"}
    return [
        replace(event, data={**event.data, **ends.get(event.data["run"], {})})
        if event.type == "run.queued"
        else event
        for event in events
        if not (event.type in ("run.finished", "run.interrupted") and event.data["run"] in started)
    ]


def _with_uploads_once(events: Sequence[Event]) -> list[Event]:
    """Drops the change to the project that an upload's own event tells of."""
    runs = {event.data["run"] for event in events if event.type == "file.uploaded"}
    return [e for e in events if not (e.type == "project.changed" and e.data["run"] in runs)]


def _with_pastes(events: Sequence[Event]) -> list[Event]:
    """Turns a deletion and that cell's return into a move, or into nothing if it was undone."""
    kept = {event.id: event for event in events}
    deletions: dict[tuple[str, str], Event] = {}
    moved: set[str] = set()
    for event in (event for event in events if event.type in _EDITS):
        data = event.data
        deletion = deletions.pop((event.actor, data["cell"]), None)
        if event.type == "cell.deleted":
            deletions[event.actor, data["cell"]] = event
        elif deletion and "after" in data and deletion.data["previous"] == data["source"]:
            del kept[deletion.id], kept[event.id]
            if deletion.data.get("after") != data["after"] or data["after"] in moved:
                moved.add(data["cell"])
                kept[event.id] = replace(event, type="cell.moved")
    return sorted(kept.values(), key=lambda event: event.id)


def _together(first: Event, last: Event) -> Event | None:
    if last.type == "run.queued":
        return replace(last, data={**last.data, "times": first.data.get("times", 1) + 1})
    if last.type == "widget.used":
        return replace(last, data={**last.data, "times": first.data["times"] + last.data["times"]})
    if last.type == "cell.moved":
        return last
    if first.type == "cell.inserted":
        return None if last.type == "cell.deleted" else replace(last, type=first.type)
    event_type = "cell.deleted" if last.type == "cell.deleted" else "cell.updated"
    data = {**last.data, "previous": first.data["previous"], "in_steps": True}
    return replace(last, type=event_type, data=data)
