"""What the daemon and the guest code in a Colab tab have to agree on."""

import base64
import json
import zlib
from typing import Any

# The first lines by which our cells are known. Colab hides the code of a form.
HELPER = '# @title Cellwright is at work. This cell removes itself. {display-mode: "form"}'
SCRATCH = "# Cellwright's scratch code. This cell removes itself."
# The answer of a kernel in which the workspace has to be initialized first.
MISSING = "missing"
ASKING = {"text/plain": "[This cell is waiting for your input.]"}


def packed(value: Any) -> str:
    return base64.b64encode(zlib.compress(json.dumps(value).encode(), 1)).decode()


def unpacked(text: str, most_bytes: int = 0) -> Any:
    return json.loads(zlib.decompressobj().decompress(base64.b64decode(text), most_bytes))
