"""These commands are only ever given to the checking function. None is run."""

import pytest

from cellwright.errors import Refusal
from cellwright.policy.shell_guard import check_command

ACCIDENTS = [
    *("rm -rf /", "rm -fr /*", "rm -r -f //", "rm --recursive --force /.", "/bin/rm -rf '/'"),
    *("sudo -u root rm -rf --no-preserve-root /", "rm -rf ~", 'rm -rf "$HOME"/', "rm -rf /usr"),
    *("cd / && rm -rf *", "rm -rf build /", "ls\nrm -rf \\\n /", "bash -lc 'rm -rf /'"),
    *("echo $(rm -rf /)", 'echo "$(reboot)"', "A=1 env timeout 5 rm -Rf /", "eval 'rm -rf /'"),
    *("mkfs.ext4 /dev/sda1", "mkfs -t vfat /dev/sdb", "dd if=/dev/zero of=/dev/nvme0n1 bs=1M"),
    *("echo x > /dev/sda", "cat a >>/dev/vda1", "cat a 1>/dev/mmcblk0", "ls | sudo tee /dev/sda"),
    *(":(){ :|:& };:", "bomb() { bomb | bomb & }; bomb"),
    *("shutdown -h now", "sudo reboot", "systemctl poweroff", "init 0", "if true; then halt; fi"),
    *("chmod -R 777 /", "chown --recursive nobody /", "chmod 000 -R /*"),
]
ORDINARY = [
    *("rm -rf build", "rm -rf ./dist/* /tmp/scratch", "rm -rf *", "cd /tmp/a && rm -rf *"),
    *("rm -rf ~/.cache/pip", "echo 'rm -rf /'", "grep -r shutdown .", "python reboot.py"),
    *("ls > /dev/null 2>&1", "echo x >/dev/stderr", "dd if=/dev/urandom of=noise count=1"),
    *("chmod -R u+w data", "chmod 755 /", "man mkfs", "command -v reboot", "ls # rm -rf /"),
    *("cat > notes <<'EOF'\nreboot\nrm -rf /\nEOF", "echo ':(){ :|:& };:'", "wc -c < /dev/sda"),
    "echo it's unbalanced",
]


@pytest.mark.parametrize("command", ACCIDENTS)
def test_an_accident_is_refused(command):
    with pytest.raises(Refusal, match="was not run"):
        check_command(command)


@pytest.mark.parametrize("command", ORDINARY)
def test_an_ordinary_command_passes(command):
    assert check_command(command) is None


def test_a_command_past_the_limit_is_refused_but_a_long_here_document_is_not():
    with pytest.raises(Refusal, match="100 KB"):
        check_command("echo " + "a " * 50_000)
    assert check_command("cat > data <<END\n" + "a\n" * 100_000 + "END") is None
