"""A little of a notebook's own text, for a finding."""

import re

# What could be a key or a token. A number alone is none, however long.
_TOKEN = re.compile(r"(?<![\w+/=-])(?=[\w+/=-]{0,200}\d)(?=[\w+/=-]{0,200}[A-Za-z])[\w+/=-]{20,}")
_BEFORE, _AFTER = 30, 50


def quoted(text: str, around: int = 0, length: int = _AFTER) -> str:
    if not text.strip():
        return "nothing"
    start, end = max(around - _BEFORE, 0), around + length
    # Blanked in place before it is cut, so that no piece of one is left.
    offset = max(start - 200, 0)
    nearby = _TOKEN.sub(lambda token: "\0" * len(token[0]), text[offset : end + 200])
    excerpt = re.sub("\0+", "…", nearby[start - offset : end - offset])
    return f"`{'…' * (start > 0)}{' '.join(excerpt.split())}{'…' * (end < len(text))}`"
