"""What `start()` is to serve, from its arguments and from what it serves already."""

import importlib.util
import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from cellwright.errors import Refusal
from cellwright.in_notebook import credentials
from cellwright.settings import DESCRIPTIONS, given_values, resolve

_DRIVE = Path("/content/drive")


@dataclass(frozen=True)
class StartOptions:
    """The checked arguments of `start()`. Two are equal if the same server fulfils both."""

    # The user's settings, but none of those of `serve`: only an argument opens a tunnel.
    settings: dict[str, str] = field(repr=False)
    home: Path
    root: Path
    token: str = field(repr=False)
    has_tunnel: bool = False
    base_url: str | None = None
    ngrok_authtoken: str | None = field(default=None, repr=False)
    port: int = 0
    workspace: str | None = None
    show_token: bool = field(default=True, compare=False)


def make_options(
    earlier: StartOptions | None,
    root: str | os.PathLike[str] | None,
    token: str | None,
    tunnel: str | None,
    base_url: str | None,
    port: int | None,
    show_token: bool | None,
    ngrok_authtoken: str | None,
    workspace: str | None,
) -> StartOptions:
    texts = {"token": token, "ngrok_authtoken": ngrok_authtoken, "base_url": base_url}
    for name, value in {**texts, "workspace": workspace}.items():
        if not isinstance(value, str | None):
            raise Refusal("invalid_input", f"{name} is a {type(value).__name__}. Give a string.")
    if not isinstance(show_token, bool | None):
        raise Refusal("invalid_input", "show_token is neither True nor False. Give one of them.")
    # Colab's forms give "" for a field that is left empty.
    token, ngrok_authtoken, base_url = ((value or "").strip() or None for value in texts.values())
    has_tunnel, number = _wants_tunnel(tunnel), _port(port)

    given = {name: value for name, value in given_values({}).items() if name in DESCRIPTIONS}
    values = earlier.settings if earlier else given
    settings = resolve({**values, "root": _folder(root)} if root else values)
    options = earlier or StartOptions(
        values, settings.home, settings.root, credentials.token(token)
    )
    options = replace(
        options,
        root=settings.root if root else options.root,
        token=credentials.token(token) if token else options.token,
        ngrok_authtoken=ngrok_authtoken or options.ngrok_authtoken,
        port=number or options.port,
        workspace=workspace or options.workspace,
        show_token=options.show_token if show_token is None else show_token,
    )
    # Set both together, or another tunnel's address would be taken for an ngrok domain.
    if base_url or tunnel not in (None, ""):
        options = replace(options, has_tunnel=has_tunnel, base_url=base_url)
    if options.has_tunnel and not options.ngrok_authtoken:
        options = replace(options, ngrok_authtoken=credentials.ngrok_authtoken())
    return options


def _wants_tunnel(tunnel: object) -> bool:
    choice = str(tunnel or "none").strip().lower()
    if choice not in ("ngrok", "none"):
        raise Refusal(
            "invalid_input",
            'tunnel is "ngrok" or "none". For any other tunnel, give its address as base_url.',
        )
    if choice == "ngrok" and not importlib.util.find_spec("ngrok"):
        raise Refusal(
            "runtime_unavailable", "A tunnel needs ngrok's SDK. Add it with `%pip install ngrok`."
        )
    return choice == "ngrok"


def _port(port: object) -> int:
    text = str(port or 0).strip()
    if not (text.isdecimal() and int(text) <= 65535):
        raise Refusal("invalid_input", "port is a number up to 65535. Leave it out for any.")
    return int(text)


def _folder(root: object) -> str:
    if not isinstance(root, str | os.PathLike):
        raise Refusal("invalid_input", f"root is a {type(root).__name__}. Give a folder's path.")
    folder = Path(os.path.abspath(os.path.expanduser(root)))
    if folder.is_relative_to(_DRIVE) and not (_DRIVE / "MyDrive").is_dir():
        raise Refusal(
            "invalid_input",
            f"Drive is not mounted. First run: from google.colab import drive; "
            f'drive.mount("{_DRIVE}")',
        )
    return str(folder)
