"""Reduces events to their net effect: typing saves many versions, and a person reruns a lot."""

from collections.abc import Sequence
from dataclasses import replace

from cellwright.store.records import Event

_EDITS = ("cell.inserted", "cell.updated", "cell.deleted")


def digest(events: Sequence[Event]) -> list[Event]:
    """Each event that is left stands where the last of those that it sums up stood."""
    kept: dict[object, Event] = {}
    # For each cell, who edited it last, and how often that has changed.
    editors: dict[str, tuple[str, int]] = {}
    for event in _with_outcomes(events):
        data = event.data
        key: object = event.id
        if event.type in _EDITS:
            actor, turn = editors.get(data["cell"], (event.actor, 0))
            editors[data["cell"]] = (event.actor, turn + (actor != event.actor))
            key = ("edit", data["cell"], editors[data["cell"]])
        elif event.type == "cell.moved":
            key = ("move", data["cell"], event.actor)
        elif event.type == "run.queued" and data.get("cells"):
            key = ("run", event.actor, *data["cells"])
        earlier = kept.pop(key, None)
        if net := _together(earlier, event) if earlier else event:
            kept[key] = net
    return list(kept.values())


def _with_outcomes(events: Sequence[Event]) -> list[Event]:
    """A run's end and its interruption are told with its start, if that is news too."""
    started = {event.data["run"] for event in events if event.type == "run.queued"}
    ends = {event.data["run"]: event.data for event in events if event.type == "run.finished"}
    return [
        replace(event, data={**event.data, **ends.get(event.data["run"], {})})
        if event.type == "run.queued"
        else event
        for event in events
        if not (event.type in ("run.finished", "run.interrupted") and event.data["run"] in started)
    ]


def _together(first: Event, last: Event) -> Event | None:
    if last.type == "run.queued":
        return replace(last, data={**last.data, "times": first.data.get("times", 1) + 1})
    if last.type == "cell.moved":
        return last
    if first.type == "cell.inserted":
        return None if last.type == "cell.deleted" else replace(last, type=first.type)
    event_type = "cell.deleted" if last.type == "cell.deleted" else "cell.updated"
    data = {**last.data, "previous": first.data["previous"], "in_steps": True}
    return replace(last, type=event_type, data=data)
