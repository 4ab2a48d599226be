"""Reading the start of a file that code may have replaced with something else."""

import os

from cellwright.guest.file_rules import start_of


def test_a_folder_a_pipe_and_a_link_read_as_empty_and_leave_nothing_open(tmp_path):
    (tmp_path / "file").write_bytes(b"content")
    (tmp_path / "folder").mkdir()
    (tmp_path / "link").symlink_to("file")
    os.mkfifo(tmp_path / "pipe")
    found = {path.name: start_of(str(path), 4) for path in tmp_path.iterdir()}
    assert found == {"file": b"cont", "folder": b"", "link": b"", "pipe": b""}
    opened = (os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd"))
    assert [path for path in opened if path.startswith(f"{tmp_path}/")] == []
