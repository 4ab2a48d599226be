"""Starts and stops the server of the notebook in whose kernel this runs."""

import os
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from cellwright.errors import Refusal
from cellwright.in_notebook.credentials import is_on_colab
from cellwright.in_notebook.options import StartOptions, make_options
from cellwright.in_notebook.process import ServerProcess
from cellwright.runtimes.host.bootstrap import install_expression
from cellwright.web.tunnel import COLAB_TERMS

_server: ServerProcess | None = None
_changing = threading.Lock()


class StartError(Refusal):
    """Why `start()` failed."""

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback, which could quote a token."""
        return [f"Cellwright did not start. {self.message}"]


class ConnectorUrl(str):
    """The whole URL. With show_token=False, a notebook displays it without the token."""

    _shown: str

    @classmethod
    def of(cls, server: ServerProcess) -> Self:
        url = cls(f"{server.endpoint}/{server.options.token}")
        url._shown = str(url) if server.options.show_token else f"{server.endpoint}/<token>"
        return url

    def __repr__(self) -> str:
        return repr(self._shown)


def start(
    root: str | os.PathLike[str] | None = None,
    token: str | None = None,
    tunnel: str | None = None,
    base_url: str | None = None,
    port: int | None = None,
    show_token: bool | None = None,
    *,
    ngrok_authtoken: str | None = None,
    workspace: str | None = None,
) -> ConnectorUrl:
    """Let an agent work in this notebook's kernel, and return the URL for its MCP client.

    While a server runs, an argument that is left out keeps its value, and one that differs
    replaces the server.

    root: the folder of the agent's files and notebook (default: the working folder).
    token: the secret in the URL (default: the variable or Colab secret MCP_AUTH_TOKEN, or a new
        one).
    tunnel: "ngrok" for a public URL, or "none".
    base_url: the address of a tunnel of your own, or your static domain at ngrok.
    port: on 127.0.0.1 (default: any that is free).
    show_token: False keeps the token out of all that is displayed (default: True).
    ngrok_authtoken: default: the variable or Colab secret NGROK_AUTHTOKEN.
    workspace: names the agent's notebook, notebooks/<workspace>.ipynb (default: "shared").
    """
    with _changing:
        try:
            kernel = _own_kernel()
            earlier = _server.options if _server else None
            options = make_options(
                earlier, root, token, tunnel, base_url, port, show_token, ngrok_authtoken, workspace
            )
            server = _serve(options)
        except Refusal as refusal:
            raise StartError(refusal.code, refusal.message) from None
    # After this cell: IPython and %%capture each put the streams back as they were before it.
    kernel.io_loop.add_callback(eval, install_expression(), {})
    print(_announcement(server))
    return ConnectorUrl.of(server)


def stop() -> None:
    """Save the agent's notebook, and end the server and its tunnel. The kernel goes on."""
    global _server
    with _changing:
        server, _server = _server, None
        was_running = server is not None and server.is_running
        if server:
            server.stop()
    print("Cellwright has stopped." if was_running else "Cellwright is not running.")


def _announcement(server: ServerProcess) -> str:
    options = server.options
    hidden = "" if options.show_token else "The URL that start() returns has the token. "
    lines = [
        f"Connector URL: {ConnectorUrl.of(server)._shown}",
        f"{hidden}Whoever has it can run code here, until cellwright.stop().",
        f"The agent shares this kernel's variables, and works in {options.root}.",
    ]
    if not (options.has_tunnel or options.base_url):
        lines.append(
            "This URL is local to the kernel's machine. For one that claude.ai can reach, pass "
            'tunnel="ngrok", or the base_url of a tunnel of your own.'
        )
    elif not options.has_tunnel:
        lines.append(f"Point your tunnel at http://127.0.0.1:{options.port}.")
    if (options.has_tunnel or options.base_url) and is_on_colab():
        lines.append(COLAB_TERMS)
    return "\n".join(lines)


def _own_kernel() -> Any:
    ipython = sys.modules.get("IPython")
    kernel = getattr(ipython and ipython.get_ipython(), "kernel", None)
    if getattr(kernel, "io_loop", None) is None:
        raise Refusal(
            "runtime_unavailable",
            "cellwright.start() needs a notebook's kernel. Call it in a Colab or Jupyter cell, "
            "or run `cellwright serve`.",
        )
    return kernel


def _serve(options: StartOptions) -> ServerProcess:
    global _server
    earlier = _server
    if earlier and earlier.is_running and earlier.options == options:
        earlier.options = replace(earlier.options, show_token=options.show_token)
        return earlier
    if earlier:
        _server = None
        earlier.stop()
    try:
        _server = ServerProcess(options)
    except Refusal as refusal:
        if earlier and earlier.options != options:
            with suppress(Refusal):
                _server = ServerProcess(earlier.options)
                refusal.message += " The earlier server is back, with its settings."
        raise
    return _server


def _forget_server() -> None:
    """Closes the server's pipes in a forked child, or the server could outlive the kernel."""
    global _server
    if _server:
        _server.close_pipes()
    _server = None


os.register_at_fork(after_in_child=_forget_server)
