"""Remote machines as their provider sees them: the emulator's VMs, or a cluster's pods."""

import os
from contextlib import contextmanager

from support.cluster import Cluster
from support.emulator import Colab


def marks_under(top):
    return {name for _, _, names in os.walk(top) for name in names if name.startswith("ran-")}


class Vms:
    """The Colab emulator's. Their processes are in the campaign's namespace."""

    def __init__(self, stack, folder):
        self._folder = folder / "colab"
        self.colab = stack.enter_context(Colab(self._folder))
        self.colab.sign_in(folder / "user")
        self.variables = self.colab.env | {"CELLWRIGHT_COLAB_ACCOUNT": "default"}

    def names(self):
        return [machine.endpoint for machine in self.colab.machines]

    def process_folders(self):
        return [str(machine.folder) for machine in self.colab.machines]

    def marks(self):
        return marks_under(self._folder)

    @contextmanager
    def one_too_many(self):
        machine = self.colab.start_machine()
        yield
        self.colab.reclaim(machine)


class Pods:
    """A real cluster's, in a namespace that is made for the campaign."""

    def __init__(self, stack, folder, kubeconfig, image):
        self.cluster = stack.enter_context(Cluster(kubeconfig, image, folder))
        self.variables = self.cluster.variables()

    def names(self):
        return sorted(self.cluster.pods())

    def process_folders(self):
        return []

    def run_in(self, pod, command):
        """Gives nothing if the pod is not running."""
        return self.cluster.inside("exec", pod, "--", "sh", "-c", command, check=False)

    def marks(self):
        listings = (self.run_in(pod, "ls /workspace/files") for pod in self.names())
        return {name for text in listings for name in text.split() if name.startswith("ran-")}

    @contextmanager
    def one_too_many(self):
        model = next(iter(self.cluster.pods().values()))
        spec = model["spec"] | {"nodeName": None, "nodeSelector": {"no-such-label": "a"}}
        metadata = {"name": "one-too-many", "namespace": self.cluster.namespace}
        self.cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        yield
        self.cluster.inside("delete", "pod", metadata["name"])
