"""What the daemon and the kernel's tracking have to do alike."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

# The key of the terms in a request's metadata, and the source of the report in its reply.
MARK = "cellwright_tracking"


def stamp_of_content(blocks: Iterable[bytes]) -> str:
    content = hashlib.sha256()
    for block in blocks:
        content.update(block)
    return content.hexdigest()[:24]
