"""What OAuth needs before fastmcp is imported, which nothing else has to wait for."""

import os
from dataclasses import dataclass, field
from importlib.metadata import version

from packaging.version import Version

from cellwright.errors import Refusal

# The extra `in-colab` holds fastmcp at a release that lacks later fixes to its sign-in.
_OLDEST_FASTMCP = "4.2.8"


class ProviderUnavailable(Exception):
    """It cannot be asked whose a token is."""


@dataclass(frozen=True)
class Application:
    """The operator's OAuth application at a sign-in provider."""

    provider: str
    client_id: str
    client_secret: str = field(repr=False)
    scopes: list[str]
    redirect_path: str
    asks_consent: bool
    config_url: str | None


def prepare_fastmcp() -> None:
    if Version(installed := version("fastmcp")) < Version(_OLDEST_FASTMCP):
        raise Refusal(
            "runtime_unavailable",
            f"OAuth needs fastmcp {_OLDEST_FASTMCP} or newer, and this is {installed}. Run "
            "`pip install --upgrade fastmcp`, or use --auth path.",
        )
    # Or it would read a .env from the working folder.
    os.environ["FASTMCP_ENV_FILE"] = os.devnull
    os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"
    # Its records then go where ours do, in the same form.
    os.environ["FASTMCP_LOG_ENABLED"] = "false"
