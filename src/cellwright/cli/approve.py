"""`cellwright approve`: shows each request in full, since an approval covers what was shown."""

import json
import textwrap
from argparse import Namespace
from typing import Any

from cellwright.cli.daemon_client import items_of
from cellwright.errors import Refusal
from cellwright.settings import resolve


def approve(options: Namespace, values: dict[str, str]) -> None:
    if not options.id and (options.deny or options.answer or options.always):
        raise Refusal(
            "invalid_input", "Name the request to settle. `cellwright approve` lists them."
        )
    decision = {"approval": options.id, "deny": options.deny, "answer": options.answer}
    items = items_of(resolve(values), "approve", **decision, always=options.always)
    if options.json:
        print(json.dumps(items, indent=2))
    elif options.id and items[0]["kind"] == "question":
        said = "Declined" if options.deny else f"Answered {_escaped(items[0]['answer'])!r}"
        print(f"{said}: {_escaped(items[0]['summary'])}")
    elif options.id:
        print(f"{'Denied' if options.deny else 'Approved'}: {_escaped(items[0]['summary'])}")
    else:
        advice = "Settle one with `cellwright approve ID`, or add --deny."
        if any(item["kind"] == "question" for item in items):
            advice += " A question needs --answer: an option, or your own words."
        print("\n\n".join([*map(_described, items), advice]) if items else "Nothing is waiting.")


def _described(item: dict[str, Any]) -> str:
    place = f" in {item['workspace']}" if item["workspace"] else ""
    place += f" for {item['subject']}" if item.get("subject") not in (None, "local") else ""
    lines = [f"{item['id']}  {_escaped(item['summary'])}", f"  asked{place} at {item['asked_at']}"]
    details = item["details"]
    if item["kind"] == "question" and "\n" not in item["summary"]:
        details = {"options": details["options"]} if details["options"] else {}
    elif item["kind"] == "question":
        lines[0] = f"{item['id']}  a question"
    for name, value in details.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        shown = "\n".join(map(_escaped, text.split("\n")))
        block = "\n" + textwrap.indent(shown, "  │ ", lambda line: True)
        lines.append(f"  {name}:{block}" if "\n" in shown else f"  {name}: {shown}")
    return "\n".join(lines)


def _escaped(text: str) -> str:
    """Escapes unprintable characters, with which an agent could hide text from the person."""
    return "".join(sign if sign.isprintable() else ascii(sign)[1:-1] for sign in text)
