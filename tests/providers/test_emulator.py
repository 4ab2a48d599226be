"""The Colab emulator is worth testing against only if Google's own CLI takes it for Colab."""

import os
import re
import subprocess
from contextlib import contextmanager

import pytest
from support.emulator.programs import official_cli


class OfficialCli:
    def __init__(self, colab, home):
        self.home = home
        settings = home / ".config/colab-cli/settings.json"
        settings.parent.mkdir(parents=True)
        settings.write_text('{"enable_update_check": false}')
        self.env = {**colab.env, "HOME": str(home), "PYTHONUNBUFFERED": "1"}

    @contextmanager
    def start(self, *arguments):
        with subprocess.Popen(
            [official_cli(), *arguments],
            env=self.env,
            cwd=self.home,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,  # It would prompt on the terminal if it had one.
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def __call__(self, *arguments, typed="", expect=0):
        with self.start(*arguments) as process:
            output, _ = process.communicate(typed)
        assert process.returncode == expect, output
        return output


def consent_link(process):
    for line in process.stdout:
        if link := re.search(r"https://accounts\.google\.com/\S+", line):
            return link[0]
    raise AssertionError("it printed no link")


@pytest.fixture
def cli(colab, tmp_path):
    return OfficialCli(colab, tmp_path / "home")


def test_the_official_cli_signs_in_and_manages_machines(colab, cli):
    with cli.start("new", "-s", "trainer", "--gpu", "T4") as process:
        code = colab.approve_sign_in(consent_link(process), "second@example.com")
        assert "READY" in process.communicate(code + "\n")[0]
    (machine,) = colab.machines
    assert (machine.user, machine.accelerator) == ("second@example.com", "T4")

    someone_elses = colab.start_machine("first@example.com")
    listing = cli("sessions")
    assert machine.endpoint in listing
    assert someone_elses.endpoint not in listing
    assert "Usage rate: 1.19/hr" in cli("usage")

    colab.refuse_next("not_entitled")
    assert "rejected accelerator 'A100'" in cli("new", "--gpu", "A100", expect=1)
    colab.refuse_next("too_many")
    assert "too many active sessions" in cli("new", expect=1)

    cli("stop", "-s", "trainer")
    assert colab.machines == [someone_elses]


@pytest.mark.thorough
def test_the_official_cli_runs_code_moves_files_and_mounts_drive(colab, cli):
    colab.sign_in(cli.home)
    cli("new", "-s", "work")
    (machine,) = colab.machines

    data = os.urandom(2_000_000)
    (cli.home / "sent.bin").write_bytes(data)
    cli("upload", "-s", "work", "sent.bin", "content/data.bin")
    assert (machine.content / "data.bin").read_bytes() == data
    assert {"data.bin", "sample_data/"} <= set(cli("ls", "-s", "work", "content").split())
    cli("download", "-s", "work", "content/data.bin", "received.bin")
    assert (cli.home / "received.bin").read_bytes() == data

    (colab.drive() / "note.txt").write_text("kept in Drive")
    with cli.start("drivemount", "-s", "work") as process:
        colab.grant_drive(consent_link(process))
        assert "Mounted at /content/drive" in process.communicate("\n")[0]
    code = "import os; print(os.getcwd(), os.getuid(), os.path.ismount('drive'), "
    code += "open('drive/MyDrive/note.txt').read())"
    assert "/content 0 True kept in Drive" in cli("exec", "-s", "work", typed=code)
