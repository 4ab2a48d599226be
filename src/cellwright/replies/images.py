"""Pictures for a model: the original is saved, and a copy that fits is sent."""

import base64
import hashlib
import io
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cellwright import limits

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
# Decoding takes four bytes a pixel, in the daemon.
_MOST_PIXELS = 40_000_000


@dataclass(frozen=True)
class Picture:
    """An image's bytes and size, and where it was saved."""

    content: bytes
    format: str
    width: int
    height: int
    path: str = ""

    @property
    def can_be_sent(self) -> bool:
        return self.width * self.height <= _MOST_PIXELS

    @property
    def caption(self) -> str:
        pixels = f"{self.width}×{self.height}"
        if not self.can_be_sent:
            return f"{pixels}, too large to show"
        reduced = max(self.width, self.height) > limits.IMAGE_EDGE_PIXELS
        return f"{pixels}, shown reduced" if reduced else pixels


def _open(content: bytes) -> "Image":
    from PIL import Image  # Most sessions start without needing it.

    with warnings.catch_warnings(action="ignore"):
        return Image.open(io.BytesIO(content), formats=FORMATS)


def read_picture(content: bytes, save_in: Path | None = None, label: str = "") -> Picture | None:
    """Reads an image's size, and saves it in `save_in`. None if it is no image that we show."""
    from PIL.Image import DecompressionBombError

    try:
        image = _open(content)
    except (OSError, ValueError, DecompressionBombError):
        return None
    image_format, path = str(image.format), ""
    if save_in:
        name = f"{label}-{hashlib.sha256(content).hexdigest()[:8]}.{image_format.lower()}"
        path = str(save_in / name)
        try:
            save_in.mkdir(parents=True, exist_ok=True)
            (save_in / name).write_bytes(content)
        except OSError:
            path = ""
    return Picture(content, image_format, image.width, image.height, path)


def encode_to_fit(picture: Picture, most_characters: int) -> tuple[str, str] | None:
    """The MIME type and base64 of a copy within the limits; None if the picture is damaged."""
    most_bytes, edge = most_characters * 3 // 4, limits.IMAGE_EDGE_PIXELS
    content, image_format = picture.content, picture.format
    try:
        # Decoded even if it fits, as a damaged picture makes a model's API reject the whole turn.
        image = _open(content)
        image.load()
    except (OSError, ValueError, SyntaxError):
        return None
    if max(image.size) > edge:
        image.thumbnail((edge, edge))
        content, image_format = _encoded(image.convert("RGBA"), "PNG"), "PNG"
    while len(content) > most_bytes:
        image.thumbnail((edge, edge))
        content, image_format = _encoded(_on_white(image), "JPEG"), "JPEG"
        edge = max(image.size) * 3 // 4
    return f"image/{image_format.lower()}", base64.b64encode(content).decode()


def _on_white(image: "Image") -> "Image":
    from PIL import Image

    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def _encoded(image: "Image", image_format: str) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, image_format)
    return buffer.getvalue()
