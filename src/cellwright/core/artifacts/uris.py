"""How an artifact is named: artifact://COLLECTION/VERSION/PATH."""

from dataclasses import dataclass
from urllib.parse import quote, unquote

from cellwright.errors import Refusal
from cellwright.text import shorten

SCHEME = "artifact://"
LATEST = "latest"


def is_uri(text: str) -> bool:
    return text.lstrip()[: len(SCHEME)].lower() == SCHEME


def _quoted(text: str) -> str:
    return quote(text, errors="surrogateescape")


@dataclass(frozen=True)
class ArtifactUri:
    """The three parts of an artifact's URI."""

    collection: str
    version: str
    path: str

    @classmethod
    def parse(cls, uri: str) -> "ArtifactUri":
        rest = unquote(uri.strip()[len(SCHEME) :], errors="surrogateescape")
        parts = rest.split("/", 2)
        is_text = uri.isprintable()
        if not (is_uri(uri) and is_text and len(parts) == 3 and all(parts)):
            raise Refusal(
                "invalid_input",
                f"{shorten(uri, 200)!r} is not an artifact's URI. Write it like "
                f"{SCHEME}sales/2026-08-23/input.csv, or with `{LATEST}` for the date.",
            )
        return cls(*parts)

    @property
    def name(self) -> str:
        """The URI's collection and path, which all versions share."""
        return _quoted(f"{self.collection}/{self.path}")

    def __str__(self) -> str:
        return SCHEME + _quoted(f"{self.collection}/{self.version}/{self.path}")
