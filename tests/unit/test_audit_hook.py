"""The hook that passes Python's audit events to listeners. It is for good, so a child has it."""

import subprocess
import sys

_EXEC_WITH_NO_CALLER = """
import _thread, queue, sys
from cellwright.guest.audit import AuditHook

hook, outcomes = AuditHook(ValueError), queue.SimpleQueue()
hook.listeners = [object()]
hook.install()
sys.unraisablehook = lambda failure: outcomes.put(failure.exc_value)
_thread.start_new_thread(exec, ("outcomes.put('ran')", {"outcomes": outcomes}))
print(outcomes.get())
"""


def test_a_thread_of_c_code_can_run_python_while_a_cell_is_traced():
    command = [sys.executable, "-c", _EXEC_WITH_NO_CALLER]
    assert subprocess.check_output(command, text=True) == "ran\n"
