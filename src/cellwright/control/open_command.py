"""What `cellwright open` asks of the daemon."""

from cellwright.control.connection import CommandConnection
from cellwright.core.access.browser_sessions import LINK_SECONDS
from cellwright.errors import Refusal


async def link(exchange: CommandConnection, workspace: str | None, subject: str | None) -> None:
    """To the notebook that is named, or the root's only open one, or else to the home page."""
    core, caller = exchange.core, exchange.caller
    if workspace:
        meant = [exchange.named(workspace, subject)]
    else:
        meant = [manifest for manifest in core.owned(caller) if manifest.status.is_open]
    if (url := core.pages_url()) is None:
        raise Refusal(
            "runtime_unavailable",
            f"Nothing can listen on 127.0.0.1. {core.home / 'daemon.log'} says why.",
        )
    page = f"lab/{meant[0].id}/" if len(meant) == 1 else ""
    code = core.sign_ins.new_link(caller.settings)
    await exchange.send(item={"url": f"{url}/ui/{page}?code={code}", "seconds": LINK_SECONDS})


async def sign_out(exchange: CommandConnection) -> None:
    await exchange.send(item=exchange.core.sign_ins.end_all())
