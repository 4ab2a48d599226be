"""Hands requests to the live notebook, which needs the `ui` extra."""

import importlib
import logging

from starlette.requests import HTTPConnection
from starlette.routing import Router
from starlette.types import Receive, Scope, Send

from cellwright.errors import Refusal
from cellwright.ui import access, rendering

_log = logging.getLogger(__name__)


class LabMount:
    """Imports the live notebook at its first request, or says how to install it."""

    _router: Router | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if self._router is None:
                # The extra may have been installed since the last attempt.
                importlib.invalidate_caches()
                routes = importlib.import_module("cellwright.ui.lab.routing").routes()
                self._router = Router(routes, redirect_slashes=False)
        except ImportError as error:
            _log.info("The live notebook is not installed: %s", error)
            if scope["type"] != "http":
                raise Refusal("not_found", "The live notebook is not installed.") from None
            connection = HTTPConnection(scope)
            manifest = access.user_of(connection).manifest(scope["path"].split("/")[3])
            page = rendering.page(connection, "no_extra", 501, manifest=manifest)
            await page(scope, receive, send)
            return
        await self._router(scope, receive, send)
