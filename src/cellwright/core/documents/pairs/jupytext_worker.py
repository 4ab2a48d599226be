"""A process that calls jupytext: one request on each line of its input, and one answer to each.

It is not part of the daemon, since jupytext starts pandoc as it is imported, and a script or a
configuration can keep it busy for as long as its author likes. It ends itself when idle.
"""

import json
import os
import resource
import signal
import sys
from contextlib import suppress
from typing import Any

_IDLE_SECONDS = 30
_MOST_SECONDS = 60
_MOST_MEMORY_BYTES = 2 << 30
# The others call a program, such as pandoc or quarto, or cannot hold a notebook's cells.
_FORMATS = ("percent", "light", "hydrogen", "nomarker", "sphinx", "markdown", "rmarkdown", "myst")
_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork")

Json = dict[str, Any]


class Unsupported(Exception):
    """The script has a format that is not kept in step."""


def _start_no_program(event: str, _arguments: object) -> None:
    if event in _STARTS_A_PROGRAM:
        raise PermissionError("it would start a program")


def _loaded(config: list[str] | None) -> Any:
    from jupytext.config import load_jupytext_configuration_file

    return load_jupytext_configuration_file(*config) if config else None


def _pair(path: str, metadata: Json, config: Any) -> list[tuple[str, Json]]:
    import nbformat
    from jupytext.config import notebook_formats
    from jupytext.formats import rearrange_jupytext_metadata
    from jupytext.paired_paths import find_base_path_and_format, paired_paths

    if "kernelspec" not in metadata:
        # For `auto` in the formats, which stands for the language's extension.
        metadata.setdefault("language_info", {"file_extension": ".py"})
    rearrange_jupytext_metadata(metadata)
    notebook = nbformat.from_dict({"metadata": metadata})
    formats = notebook_formats(notebook, config, path, fallback_on_current_fmt=False)
    if not formats:
        return []
    return list(paired_paths(path, find_base_path_and_format(path, formats)[1], formats))


def pair_of_notebook(path: str, metadata: Json, config: list[str] | None) -> Any:
    """Each file of the pair, with its format."""
    return _pair(path, metadata, _loaded(config))


def pair_of_script(path: str, text: str, config: list[str] | None) -> Any:
    from jupytext.formats import read_metadata

    return _pair(path, read_metadata(text, os.path.splitext(path)[1]), _loaded(config))


def _require_supported(name: str | None) -> None:
    if name not in (None, *_FORMATS):
        raise Unsupported(f"the format {name} is not supported")


def read(text: str, fmt: Json, config: list[str] | None) -> Any:
    import jupytext
    from jupytext.formats import guess_format, read_format_from_metadata

    extension = fmt["extension"]
    named = read_format_from_metadata(text, extension) or fmt.get("format_name")
    _require_supported(named or guess_format(text, extension)[0])
    notebook = jupytext.reads(text, dict(fmt), config=_loaded(config))
    for cell in notebook.cells:
        cell.pop("id", None)
    return notebook


def write(notebook: Json, like: str | None, fmt: Json, config: list[str] | None) -> Any:
    """The script's text, in the style of the text `like`, and what reading it gives."""
    import jupytext
    import nbformat

    _require_supported("quarto" if fmt["extension"] == ".qmd" else fmt.get("format_name"))
    if like is not None:
        style = read(like, fmt, config).metadata.get("jupytext", {})
        notebook["metadata"]["jupytext"] = {**notebook["metadata"].get("jupytext", {}), **style}
        if name := style.get("text_representation", {}).get("format_name"):
            fmt = {**fmt, "format_name": name}
    text = jupytext.writes(nbformat.from_dict(notebook), dict(fmt), config=_loaded(config))
    text += "" if text.endswith("\n") else "\n"
    return text, read(text, fmt, config)


def main() -> None:
    sys.addaudithook(_start_no_program)
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_AS, (_MOST_MEMORY_BYTES, _MOST_MEMORY_BYTES))
    # jupytext imports these for its server extension, which takes most of a second.
    for unused in ("jupyter_server", "notebook", "rfc3987_syntax"):
        sys.modules[unused] = None  # type: ignore[assignment]
    answers, sys.stdout = sys.stdout, sys.stderr
    functions: Json = {one.__name__: one for one in (pair_of_notebook, pair_of_script, read, write)}
    for line in sys.stdin:
        signal.alarm(_MOST_SECONDS)
        name, arguments = json.loads(line)
        try:
            # YAML has dates, and JSON has none.
            answer = json.dumps({"result": functions[name](*arguments)}, default=str)
        except Exception as error:
            cause = str(error) or type(error).__name__
            answer = json.dumps({"error": cause, "is_unsupported": isinstance(error, Unsupported)})
        print(answer, file=answers, flush=True)
        signal.alarm(_IDLE_SECONDS)


if __name__ == "__main__":
    main()
