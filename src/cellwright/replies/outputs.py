"""One output, as text and perhaps a picture."""

import base64
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cellwright import yielding_json
from cellwright.notebook.outputs import SUMMARY_KEY, Output
from cellwright.notebook.terminal import append_to_screen, plain
from cellwright.notebook.widgets.models import models_in, without_models
from cellwright.notebook.widgets.still_view import still_view
from cellwright.replies.charts import describe_chart
from cellwright.replies.html_text import html_text, svg_text
from cellwright.replies.images import FORMATS, Picture, read_picture
from cellwright.text import count, shorten, some

PICTURE_TYPES = [f"image/{name.lower()}" for name in FORMATS]
_SVG_CHARACTERS = 2000
# What IPython prints for an object whose real content is in another format.
_BARE_REPR = re.compile(r"<[^<>\n]*>|")
_INLINE_DATA = re.compile(r"(data:[\w/+.-]+;base64,)[A-Za-z0-9+/=]{100,}")
# The script that Colab's files.download() shows.
_COLAB_DOWNLOAD = re.compile(r'download\("download_[\da-f-]{36}", (".{1,1000}"), \d+\)')


@dataclass(frozen=True)
class Rendering:
    """An output as a model gets it."""

    text: str
    picture: Picture | None = None


def without_inline_data(text: str) -> str:
    return _INLINE_DATA.sub(r"\1…", text)


def render(output: Output, plots: Path, label: str, names_file: bool = True) -> Rendering:
    """Renders one output. An error keeps its whole traceback.

    Without `names_file`, the text says where an image is saved only if it cannot be sent.
    """
    if models_in(output):
        parts = [
            render(without_models(shown), plots, label, names_file) for shown in still_view(output)
        ]
        picture = next(filter(None, (part.picture for part in parts)), None)
        return Rendering("\n".join(part.text.rstrip("\n") for part in parts), picture)
    if "text" in output:
        return Rendering(plain(append_to_screen("", str(output["text"]))))
    if output.get("output_type") == "error":
        lines = output.get("traceback")
        whole = "\n".join(map(str, lines)) if isinstance(lines, list) else ""
        return Rendering(plain(whole) or _headline(output))
    data, metadata = output.get("data"), output.get("metadata")
    if not isinstance(data, dict):
        return Rendering(f"[an output of the unknown type {output.get('output_type')!r:.60}]")
    summary = str(metadata.get(SUMMARY_KEY, "")) if isinstance(metadata, dict) else ""
    for mime in PICTURE_TYPES:
        if mime in data:
            return _picture(str(data[mime]), summary, plots, label, names_file)
    if download := _COLAB_DOWNLOAD.fullmatch(str(data.get("application/javascript"))):
        return Rendering(
            f"[files.download() only asks Colab's page to fetch {download[1]}, and nothing shows "
            "that it arrived. To deliver the file, call export_artifact with save_to.]"
        )
    if "image/svg+xml" in data:
        words = summary or shorten(svg_text(str(data["image/svg+xml"])), _SVG_CHARACTERS)
        return Rendering(f"[SVG image, not shown; draw it as PNG to see it] {words}".strip())
    return Rendering(summary or describe_chart(data) or without_inline_data(_best_text(data)))


def _picture(encoded: str, summary: str, plots: Path, label: str, names_file: bool) -> Rendering:
    try:
        picture = read_picture(base64.b64decode(encoded), plots, label)
    except ValueError:
        picture = None
    if picture is None:
        return Rendering("[an image that cannot be decoded, as it is damaged or far too large]")
    is_named = picture.path and (names_file or not picture.can_be_sent)
    saved = f"saved at {picture.path}" if is_named else ""
    parts = [f"{'plot' if summary else 'image'} {picture.caption}", shorten(summary, 600), saved]
    text = f"[{'; '.join(filter(None, parts))}]".replace("\n", " ")
    return Rendering(text, picture if picture.can_be_sent else None)


def _best_text(data: dict[str, Any]) -> str:
    text = plain(str(data.get("text/plain", "")))
    if "text/markdown" in data:
        return str(data["text/markdown"])
    if not _BARE_REPR.fullmatch(text):
        return text
    if "application/json" in data:
        return yielding_json.dumps(data["application/json"], ensure_ascii=False)
    if "text/latex" in data:
        return str(data["text/latex"])
    if "text/html" in data:
        return html_text(str(data["text/html"])) or "[HTML with no text]"
    return text or f"[an output that only a browser can show: {some(list(data), 3)}]"


def _headline(error: Output) -> str:
    return plain(f"{error.get('ename')}: {error.get('evalue')}").removesuffix(": ")


def brief_error(error: Output, failure: dict[str, Any], label: str) -> str:
    """The exception and the user's own frames, innermost last."""
    lines = [_headline(error)]
    for place, line, code in failure["frames"]:
        where = "" if place in (label, "") else f"{place} "
        lines.append(f"  {where}line {line}: {code}")
    if failure["hidden"]:
        lines.append(f"  ({count(failure['hidden'], 'library frame')} hidden)")
    return "\n".join(lines + [f"  {hint}" for hint in failure["hints"]])
