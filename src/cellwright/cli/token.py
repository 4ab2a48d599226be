"""`cellwright token`."""

import json
import sys
from argparse import Namespace

from cellwright.amounts import seconds
from cellwright.cli.daemon_client import items_of, print_table
from cellwright.errors import Refusal
from cellwright.settings import resolve


def token(options: Namespace, values: dict[str, str]) -> None:
    settings = resolve(values)
    if options.revoke:
        (revoked,) = items_of(settings, "revoke_token", token=options.revoke)
        print(json.dumps(revoked, indent=2) if options.json else f"Revoked {revoked['id']}.")
    elif options.list or not options.workspace:
        listed = items_of(settings, "list_tokens")
        items = [item for item in listed if options.workspace in (None, item["workspace"])]
        if options.json:
            print(json.dumps(items, indent=2))
        elif items:
            keys = ("id", "state", "workspace", "subject", "expires_at")
            rows = [
                [*(item[key] for key in keys), " ".join(item["capabilities"])] for item in items
            ]
            print_table(("Token", "State", "Workspace", "Subject", "Expires", "Capabilities"), rows)
        else:
            print("No tokens. `cellwright token WORKSPACE` mints one.")
    else:
        try:
            lifetime = seconds(options.expires)
        except ValueError as error:
            raise Refusal("invalid_input", f"--expires {error}.") from None
        (minted,) = items_of(
            settings,
            "mint_token",
            workspace=options.workspace,
            subject=options.subject,
            capabilities=" ".join(options.capability).replace(",", " ").split(),
            seconds=lifetime,
        )
        print(json.dumps(minted, indent=2) if options.json else minted["token"])
        whose = "the operator" if minted["subject"] == "local" else minted["subject"]
        print(
            f"{minted['id']} grants {', '.join(minted['capabilities'])} in {whose}'s workspace "
            f"{minted['workspace']} until {minted['expires_at']}. It cannot be shown again.",
            file=sys.stderr,
        )
