"""One fault of each local kind, and each check's sabotage. `make faults` runs the long campaign."""

import subprocess
import sys

from campaign.faults import FAULTS
from harness import REPOSITORY


def test_every_promise_holds_after_each_kind_of_fault(tmp_path):
    count = len(FAULTS["local"])
    command = [sys.executable, "-m", "campaign", "--faults", str(count), "--evidence", tmp_path]
    done = subprocess.run(command, cwd=REPOSITORY / "tests", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"| All | {count} |" in done.stdout
