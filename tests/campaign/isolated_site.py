"""A campaign's home and root: two small disks, in namespaces that hold nothing else."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing, suppress

import psutil
from support import warm_start
from support.harness import Site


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
