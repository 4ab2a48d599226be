"""/dev/shm and the temporary folder are limited, and can be freed."""

import shutil

import psutil
import pytest
from support import sandboxes

SPACE = "(lambda s: s.f_blocks * s.f_frsize)(__import__('os').statvfs('/dev/shm'))"
SMALL = "budget: {max_memory_bytes: 256MiB}"
FILL_SHM = """
import time
with open('/dev/shm/big', 'wb', buffering=0) as file:
    for _ in range(150): file.write(bytes(1 << 20))
time.sleep(60)
"""
FILL = """
import os, time
os.mkdir(folder := os.environ[{!r}] + '/sealed')
for n in range(3): open(f'{{folder}}/{{n}}', 'wb').write(bytes(2_000_000))
os.symlink(os.getcwd(), folder + '/link'); os.chmod(folder, 0o500)
while os.path.exists(folder): time.sleep(0.02)
"""
SPILL = """
import os, time
path = os.environ['TMPDIR'] + '/spill'
def spill(size):
    with open(path, 'ab') as file: os.posix_fallocate(file.fileno(), file.tell(), size)
"""


def test_a_cell_that_fills_dev_shm_fails_alone(site):
    agent = site.agent_under(SMALL)
    assert "No space left on device" in agent.finish("run_code", code=FILL_SHM)
    assert agent.value(SPACE) == str(128 << 20)
    assert agent.ok("workspace_status").meta["guarantees"]["/dev/shm limit"] == "enforced"
    agent.run("import os; os.remove('/dev/shm/big'); open('/dev/shm/small', 'w').write('x')")


@pytest.mark.thorough
def test_dev_shm_is_generous_by_default_and_leaves_most_of_the_memory(agent):
    assert 64 << 20 < int(agent.value(SPACE)) <= psutil.virtual_memory().total // 4 + 4096


@pytest.mark.thorough
def test_under_landlock_a_kernels_files_in_dev_shm_are_limited_and_removed(own_site, tmp_path):
    site = sandboxes.configure(own_site, "Landlock", tmp_path)
    # The daemon gets a /dev/shm of its own, with another program's file in it.
    mount = f"{shutil.which('mount')} -t tmpfs -o size=200m tmpfs /dev/shm"
    script = f'{mount} && : > /dev/shm/other && exec "$@"'
    site.prefix = [shutil.which("unshare"), "-rm", "/bin/sh", "-c", script, "sh"]
    agent = site.agent_under(SMALL)
    agent.run("open('/dev/shm/other', 'w').close(); open('/dev/shm/small', 'w').close()")
    assert agent.ok("workspace_status").meta["guarantees"]["/dev/shm limit"] == "sampled"
    assert "/dev/shm passed their limit" in agent.finish("run_code", code=FILL_SHM)
    left = "[n for n in ('big', 'small', 'other') if __import__('os').path.exists('/dev/shm/' + n)]"
    assert agent.value(left) == "['other']"


@pytest.mark.parametrize("variable", ["TMPDIR", "HOME"])
@pytest.mark.thorough_on("HOME")
def test_the_advice_frees_a_folder_that_has_used_up_the_disk_budget(site, variable):
    kept = site.write("kept.txt", "mine")
    agent = site.agent_under("budget: {max_disk_bytes: 5MB}")
    paused = agent.finish("run_code", code=FILL.format(variable))
    assert f'remove_file(path="${variable}") empties it' in paused
    agent.ok("remove_file", path=f"${variable}")
    assert agent.finish("wait_for_run").status == "ok"
    assert (agent.value("n"), kept.read_text()) == ("2", "mine")


@pytest.mark.thorough
def test_a_restart_empties_the_temporary_folder_only_if_the_budget_is_used_up(site):
    agent = site.agent_under("budget: {max_disk_bytes: 5MB}")
    saved = "__import__('os').environ['TMPDIR'] + '/saved'"
    agent.run(f"open({saved}, 'w').write('x')")
    agent.finish("control_kernel", action="restart")
    assert agent.value(f"open({saved}).read()") == "x"
    paused = agent.finish("run_code", code=FILL.format("TMPDIR"))
    assert 'as does control_kernel(action="restart")' in paused
    assert "$TMPDIR was emptied" in agent.finish("control_kernel", action="restart")
    assert agent.value(f"__import__('os').path.exists({saved})") == "False"


def test_with_no_budget_code_is_stopped_before_temporary_files_fill_the_disk(own_site, tmp_path):
    sandboxes.configure(own_site, "bubblewrap", tmp_path)
    # The daemon's workspaces get a disk of their own.
    (workspaces := own_site.home / "workspaces").mkdir(parents=True, exist_ok=True)
    script = f'{shutil.which("mount")} -t tmpfs -o size=300m tmpfs "$0" && exec "$@"'
    own_site.prefix = [shutil.which("unshare"), "-rm", "/bin/sh", "-c", script, str(workspaces)]
    agent = own_site.agent()
    agent.run(SPILL)
    agent.run("spill(260 << 20); time.sleep(1)")
    stopped = agent.finish("run_code", code="for _ in range(99): spill(1 << 20); time.sleep(0.2)")
    assert (stopped.status, stopped.meta["error"]) == ("interrupted", "budget_exceeded")
    assert 'remove_file(path="$TMPDIR") empties it' in stopped
    agent.run("time.sleep(1); assert os.path.getsize(path) > 260 << 20")
    agent.ok("remove_file", path="$TMPDIR")
    agent.run("spill(100 << 20); time.sleep(1)")
