"""What `start()` shows, and what it returns."""

from typing import Self

from cellwright.in_notebook.credentials import is_on_colab
from cellwright.in_notebook.process import ServerProcess
from cellwright.web.tunnel import COLAB_TERMS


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


def announcement(server: ServerProcess) -> str:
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
