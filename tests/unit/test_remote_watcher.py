"""A kernel that cannot start its own watcher says why."""

import os
import subprocess
import sys

import pytest

from cellwright.runtimes.code_bundle import calling, loading, script

START = "guest.watcher.remote_start"
# As a container's seccomp profile does: the system call with this number fails with EPERM.
REFUSING = """
import ctypes, struct
steps = [(0x20, 0, 0, 0), (0x15, 0, 1, %d), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0
assert prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0
"""
PROCESS_VM_READV = {"x86_64": 310, "aarch64": 270}


@pytest.mark.skipif(sys.platform != "linux", reason="seccomp is Linux's")
def test_a_seccomp_profile_that_hides_paths_is_named(tmp_path):
    scripts = script("guest.watcher.watcher_main"), script("guest.watcher.trial")
    lines = [
        REFUSING % PROCESS_VM_READV[os.uname().machine],
        loading(START),
        f"print({calling(START, 'watch_this_kernel', *scripts)})",
    ]
    code = "\n".join(lines)
    reason = subprocess.check_output([sys.executable, "-"], input=code, cwd=tmp_path, text=True)
    assert "process_vm_readv is refused" in reason
