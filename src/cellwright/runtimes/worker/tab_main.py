"""Performs errands beside the kernel of a Colab tab, and ends with that kernel.

python steward.zip FOLDER TRANSFERS

Each line that it reads is a question, and gets one line for an answer.
"""

from __future__ import annotations

import json
import os
import sys
from concurrent.futures import Future, ThreadPoolExecutor, wait
from importlib import import_module

_FAR_SIDE = "cellwright.runtimes.worker"
# The kernel is kept waiting meanwhile.
_WAIT_SECONDS = 2
_FORGOTTEN = {"refusal": ["runtime_lost", "The tab's kernel was restarted meanwhile. Try again."]}


def main() -> None:
    top, transfers = sys.argv[1:]
    import_module(f"{_FAR_SIDE}.disk").settle_in(top, ".", transfers)
    print("layer", json.dumps(import_module(f"{_FAR_SIDE}.packages").settle_in()), flush=True)
    answer_to = import_module(f"{_FAR_SIDE}.kernel_main").answer_to
    pool, latest = ThreadPoolExecutor(64), ""
    errands: dict[str, Future[str]] = {}
    for line in sys.stdin:
        asking, key, *order = json.loads(line)
        # Its answer is kept until the next question, in case the kernel was interrupted.
        if latest != key:
            errands.pop(latest, None)
        if order and key not in errands:
            errands[key] = pool.submit(answer_to, *order)
        if key not in errands:
            answer = json.dumps(_FORGOTTEN)
        elif wait([errands[key]], _WAIT_SECONDS).done:
            answer, latest = errands[key].result(), key
        else:
            answer = "{}"
        print(asking, answer, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
