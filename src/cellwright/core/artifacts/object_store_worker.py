"""The only process that talks to an object store, and so the only one that uses its credentials.

It runs with the environment of the client that asked, where the daemon has that of whichever came
first. A request is a line of JSON. Each answer is too, and one with `bytes` has those after it.
"""

import json
import shutil
import sys
from collections.abc import Iterator
from typing import Any

import fsspec

# S3 takes 10,000 parts at most, so an upload's parts grow with the file.
_PART_BYTES = 8 << 20
_MOST_PARTS = 9000


def _say(**answer: object) -> None:
    sys.stdout.buffer.write(json.dumps(answer).encode() + b"\n")


def _objects(store: Any, path: str) -> Iterator[tuple[str, int]]:
    info = store.info(path)
    if info["type"] == "file":
        yield "", info["size"]
        return
    for name, item in store.find(path, detail=True).items():
        if item["type"] == "file" and not name.endswith("/"):
            yield name.removeprefix(path), item["size"]


def _perform(request: dict[str, Any]) -> None:
    store, top = fsspec.url_to_fs(request["url"], **request["options"])
    store.invalidate_cache()
    path = f"{top.rstrip('/')}/{request['key']}".rstrip("/")
    if request["op"] == "list":
        for inner, size in _objects(store, path):
            _say(inner=inner, size=size)
    elif request["op"] == "read":
        with store.open(path, "rb", cache_type="none") as source:
            while chunk := source.read(_PART_BYTES):
                _say(bytes=len(chunk))
                sys.stdout.buffer.write(chunk)
    else:
        # An object store has no folders, and s3fs would try to create the bucket.
        if "file" in store.protocol:
            store.makedirs(path.rpartition("/")[0], exist_ok=True)
        part = max(_PART_BYTES, request["size"] // _MOST_PARTS)
        with (
            open(request["file"], "rb") as source,
            store.transaction,
            store.open(path, "wb", block_size=part) as target,
        ):
            shutil.copyfileobj(source, target, _PART_BYTES)


if __name__ == "__main__":
    for line in sys.stdin:
        try:
            _perform(json.loads(line))
            _say(done=True)
        except Exception as error:
            _say(error=type(error).__name__, message=str(error)[:2000])
        sys.stdout.buffer.flush()
