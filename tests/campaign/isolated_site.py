"""A campaign's home and root: two small disks, in namespaces that hold nothing else."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import psutil
from support import warm_start
from support.harness import Site

_FOLDER = "CAMPAIGN_FOLDER"
_UNSHARE = ("unshare", "--mount", "--pid", "--mount-proc", "--kill-child")


def enter_namespaces():
    """Run this command again inside them. There, it returns the campaign's folder."""
    if _FOLDER in os.environ and os.getppid() == 1:
        return Path(os.environ[_FOLDER])
    # Root needs no user namespace, unless it is a container's.
    is_privileged = subprocess.call([*_UNSHARE, "true"], stderr=subprocess.DEVNULL) == 0
    unshare = _UNSHARE if is_privileged else (*_UNSHARE, "--user", "--map-root-user")
    with tempfile.TemporaryDirectory(prefix="faults-") as folder:
        # The shell stays as process 1, and reaps the daemons that are killed.
        command = [*unshare, "bash", "-c", '"$@"; exit', "bash", sys.executable]
        environment = {**os.environ, _FOLDER: folder, "TMPDIR": folder}
        sys.exit(subprocess.call([*command, *sys.orig_argv[1:]], env=environment))


class IsolatedSite(Site):
    def __init__(self, folder, runtime, fleet):
        super().__init__(folder / "home", folder / "project")
        self.runtime, self.fleet = runtime, fleet
        for disk, size in ((self.home, "128m"), (self.root, "32m")):
            disk.mkdir()
            subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "disk", disk], check=True)
        self.notebooks = self.root / "notebooks"
        self.notebooks.mkdir()
        self.env |= warm_start.variables() | {"HOME": str(folder / "user")}
        self.env["CELLWRIGHT_UNDO_SIZE"] = "50MB"
        self.env |= fleet.variables if fleet else {}
        self.own_pids = set(psutil.pids())

    def store(self):
        return closing(sqlite3.connect(self.home / "store.db", timeout=60))

    def manifests(self):
        with self.store() as store:
            return [json.loads(body) for (body,) in store.execute("SELECT body FROM workspaces")]

    def open_manifests(self):
        return [manifest for manifest in self.manifests() if manifest["status"] != "COMPLETED"]

    def daemon(self):
        """None between two daemons."""
        with suppress(ValueError, psutil.NoSuchProcess):
            return psutil.Process(self.daemon_pid)
        return None

    def keep_evidence(self, target):
        """The disks go with the namespaces."""
        shutil.rmtree(target, ignore_errors=True)
        for disk in (self.home, self.root):
            shutil.copytree(disk, target / disk.name, True, shutil.ignore_patterns("run"))
