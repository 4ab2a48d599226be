"""Who a signed-in request is from, and the path under which their pages lie."""

import asyncio

from starlette.requests import HTTPConnection

from cellwright.core.access.browser_sessions import SessionCookie
from cellwright.core.access.caller import Caller
from cellwright.core.actions.pages.browser import BrowserUser
from cellwright.core.workspaces.workspace import Workspace

PREFIX = "/ui"
SCOPE_KEY = "cellwright.user"
_CHECK_SECONDS = 1


def base_of(cookie: SessionCookie) -> str:
    """The secret path of a browser's pages. Cookies go to every port, and a cell may listen.

    So the cookie is for a path that only this browser knows.
    """
    return f"{PREFIX}/~{cookie.key}"


def user_of(connection: HTTPConnection) -> BrowserUser:
    found: BrowserUser = connection.scope[SCOPE_KEY]
    return found


def base(connection: HTTPConnection) -> str:
    """The path that replaces /ui in this browser's URLs. It holds half of the credential."""
    return base_of(user_of(connection).cookie)


async def enter(connection: HTTPConnection) -> tuple[Caller, Workspace]:
    return await user_of(connection).enter(connection.path_params["workspace"])


async def signed_out(connection: HTTPConnection) -> None:
    """Returns once the sign-in has ended, for a websocket that has to close then."""
    who = user_of(connection)
    while who.is_signed_in:  # noqa: ASYNC110 (it also ends by the clock)
        await asyncio.sleep(_CHECK_SECONDS)
