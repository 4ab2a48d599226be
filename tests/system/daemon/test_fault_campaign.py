"""One fault of each family, and each check's sabotage. `make faults` runs the long campaign."""

import subprocess
import sys

import pytest
from support.harness import REPOSITORY

FAULTS = (
    *("kill_a_relay", "kill_a_kernel", "kill_the_daemon", "drop_the_relays_sockets"),
    *("fill_the_homes_disk", "mount_the_project_read_only", "save_an_older_copy"),
    *("kill_a_watcher", "crash_while_a_version_is_kept", "leave_no_room_for_a_version"),
    "git_reset",
)


@pytest.mark.long
def test_every_promise_holds_after_each_fault(tmp_path):
    options = ["--faults", str(len(FAULTS)), "--only", *FAULTS, "--evidence", tmp_path]
    command = [sys.executable, "-m", "campaign", *options]
    done = subprocess.run(command, cwd=REPOSITORY / "tests", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"| All on local | {len(FAULTS)} |" in done.stdout
