"""The remote worker as a process beside the kernel of a Colab tab. It ends with that kernel.

Its arguments are the workspace's folder and a folder for transfers. Each line that it reads is
a request, and gets one line for an answer.
"""

from __future__ import annotations

import json
import os
import sys
from concurrent.futures import Future, ThreadPoolExecutor, wait

from cellwright.runtimes.worker import disk, packages, processes
from cellwright.runtimes.worker.dispatch import Dispatcher

# The kernel is kept waiting meanwhile.
_WAIT_SECONDS = 2
_FORGOTTEN = {"refusal": ["runtime_lost", "The tab's kernel was restarted meanwhile. Try again."]}


def main() -> None:
    top, transfers = sys.argv[1:]
    disk.initialize(top, ".", transfers)
    print("layer", json.dumps(packages.initialize()), flush=True)
    dispatcher = Dispatcher(disk, packages, processes)
    pool, latest = ThreadPoolExecutor(64), ""
    calls: dict[str, Future[tuple[str, bytes]]] = {}
    for line in sys.stdin:
        # A request with no method asks again for the answer to a call.
        request_id, call_id, *call = json.loads(line)
        # An answer is kept until the next request, in case the kernel was interrupted.
        if latest != call_id:
            calls.pop(latest, None)
        if call and call_id not in calls:
            calls[call_id] = pool.submit(dispatcher.answer, *call)
        if call_id not in calls:
            answer = json.dumps(_FORGOTTEN)
        elif wait([calls[call_id]], _WAIT_SECONDS).done:
            answer, latest = calls[call_id].result()[0], call_id
        else:
            answer = "{}"
        print(request_id, answer, flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
