"""What a person in a browser may see and do, and the link that signs the operator in."""

from cellwright.core.actions.command import Command
from cellwright.errors import Refusal


def login_link(command: Command, workspace: str | None, subject: str | None) -> str:
    """To the notebook that is named, or the root's only open one, or else to the home page."""
    core, caller = command.core, command.caller
    if workspace:
        meant = [command.named(workspace, subject)]
    else:
        meant = [manifest for manifest in core.index.owned(caller) if manifest.status.is_open]
    if (url := core.pages_url()) is None:
        raise Refusal(
            "runtime_unavailable",
            f"Nothing can listen on 127.0.0.1. {core.home / 'daemon.log'} says why.",
        )
    page = f"lab/{meant[0].id}/" if len(meant) == 1 else ""
    return f"{url}/ui/{page}?code={core.sign_ins.new_link(caller.settings)}"
