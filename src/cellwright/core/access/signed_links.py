"""Signed links, by which a person downloads a file from a server or uploads one."""

import copy
import hashlib
import secrets
from dataclasses import astuple, dataclass
from typing import Literal
from urllib.parse import quote

from itsdangerous import URLSafeTimedSerializer

ROUTE = "/files"

LinkKind = Literal["artifact", "bundle", "upload"]


@dataclass(frozen=True)
class LinkPayload:
    """What a link is for, and for whom it was made."""

    kind: LinkKind
    # An artifact's URI, or a run as WORKSPACE_ID/RUN.
    what: str
    subject: str
    # The id of the minted token that it was made for. The link ends when that token does.
    token: str | None


class Links:
    """Signs and reads links, which last for `seconds`."""

    def __init__(self, base_url: str, seconds: int) -> None:
        self.seconds = seconds
        self.base_url = base_url
        # The key is never stored, so a restart ends every link.
        self._signer = URLSafeTimedSerializer(
            secrets.token_bytes(32), signer_kwargs={"digest_method": hashlib.sha256}
        )

    def at(self, base_url: str) -> "Links":
        """A copy with another base URL, for a client that knows the server by another name."""
        links = copy.copy(self)
        links.base_url = base_url
        return links

    def url(self, payload: LinkPayload, path: str) -> str:
        """The signed URL. It ends in the file's name only for `curl -O` and for people."""
        name = quote(path.rpartition("/")[2][-60:], safe="", errors="replace")
        return f"{self.base_url}{ROUTE}/{self._signer.dumps(astuple(payload))}/{name}"

    def payload_of(self, signed: str) -> LinkPayload:
        """Verifies and decodes a link. Raises itsdangerous's SignatureExpired, or BadData."""
        return LinkPayload(*self._signer.loads(signed, max_age=self.seconds))
