"""The label that tells this home's pods from all others, and the clusters where it had any."""

import hashlib
import json
import os
import secrets
from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from cellwright.folder import Folder
from cellwright.guest.syncing import make_folders
from cellwright.runtimes.kubernetes.cluster import Cluster
from cellwright.runtimes.kubernetes.credentials import Target
from cellwright.runtimes.support.http import Network

_RECORD = "installation.json"


class Installation:
    """This home's record of its id and of the namespaces that it has used."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._folder = home / "runtimes" / "kubernetes"
        self.home = home
        self._clusters: WeakValueDictionary[object, Cluster] = WeakValueDictionary()

    @cached_property
    def _record(self) -> dict[str, Any]:
        try:
            record: dict[str, Any] = json.loads((self._folder / _RECORD).read_bytes())
            return record
        except FileNotFoundError:
            return {"id": secrets.token_hex(16), "places": []}

    @property
    def label(self) -> str:
        """The pods' label. It hashes the path too, so a copied home spares the original's pods."""
        return hashlib.sha256(f"{self._record['id']} {self._home}".encode()).hexdigest()[:32]

    def cluster(self, target: Target, network: Network, environment: Mapping[str, str]) -> Cluster:
        """The client for a target. Pods share a sign-in if their clients' variables agree."""
        make_folders(self._folder, 0o700)
        variables = (frozenset(some.items()) for some in (network.variables, environment))
        key = target, network.timeout, *variables
        return self._clusters.setdefault(key, Cluster(target, network, environment, self._folder))

    def remember(self, cluster: Cluster) -> None:
        """Records a cluster, before the first pod is asked for there."""
        network = {"variables": dict(cluster.network.variables), "timeout": cluster.network.timeout}
        entry, known = {"place": asdict(cluster.target), "network": network}, self._record["places"]
        if entry not in known:
            places = [other for other in known if other["place"] != entry["place"]] + [entry]
            with Folder(self._folder, "the home").replacing(_RECORD, 0o600) as file:
                file.write(json.dumps({**self._record, "places": places}).encode())
            self._record["places"] = places

    def known_clusters(self) -> list[Cluster]:
        return [
            self.cluster(Target(**entry["place"]), Network(**entry["network"]), os.environ)
            for entry in self._record["places"]
        ]
