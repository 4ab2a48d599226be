"""The shipped manifests on a cluster that was named to the tests, under names of this run's own.

The product gets the server's service account and nothing more. `kubectl` is the administrator.
"""

import json
import re
import secrets
import subprocess
from pathlib import Path

import yaml

MANIFESTS = Path(__file__).parents[1] / "deploy/kubernetes"
# The tests' servers run outside the cluster, so these are only checked.
_NOT_MADE = ("Deployment", "PersistentVolumeClaim", "Service")
# So that twenty fit on two small nodes.
_SMALL = {"cpu": 2, "cpu_request": "20m", "memory": "600Mi", "image_pull_policy": "IfNotPresent"}


class Cluster:
    def __init__(self, administrator, image, folder):
        assert administrator, "name the cluster with --cluster"
        assert image, "name a kernel image with --cluster-image"
        self._kubectl = ["kubectl", "--kubeconfig", administrator, "--cache-dir", folder / "cache"]
        self.image = image
        self.kubeconfig = folder / "kubeconfig"
        self.server_namespace = f"cellwright-test-{secrets.token_hex(3)}"
        self.namespace = f"{self.server_namespace}-workspaces"

    def __enter__(self):
        resources = list(yaml.safe_load_all(self.kubectl("kustomize", MANIFESTS)))
        for resource in resources:
            for part in (resource["metadata"], *resource.get("subjects", ())):
                key = "name" if resource["kind"] == "Namespace" else "namespace"
                part[key] = part[key].replace("cellwright", self.server_namespace)
        self.not_made = [resource for resource in resources if resource["kind"] in _NOT_MADE]
        self.create(*(resource for resource in resources if resource not in self.not_made))
        account = ("cellwright", "--namespace", self.server_namespace, "--duration", "2h")
        self.token = self.kubectl("create", "token", *account).strip()
        config = json.loads(self.kubectl("config", "view", "--minify", "--flatten", "-o", "json"))
        config["users"][0]["user"] = {"token": self.token}
        config["contexts"][0]["context"]["namespace"] = self.namespace
        self.kubeconfig.write_text(json.dumps(config))
        self.kubectl("wait", "--for=create", "serviceaccount/default", "-n", self.namespace)
        return self

    def __exit__(self, *_):
        self.kubectl("delete", "namespace", self.server_namespace, self.namespace, "--wait=false")

    def kubectl(self, *arguments, given=None, check=True):
        command = [*self._kubectl, *arguments]
        done = subprocess.run(command, input=given, capture_output=True, text=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout

    def inside(self, *arguments, **options):
        return self.kubectl("--namespace", self.namespace, *arguments, **options)

    def create(self, *resources, flags=()):
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": resources})
        return self.kubectl("create", "--warnings-as-errors", *flags, "-f", "-", given=listing)

    def get(self, kind):
        items = json.loads(self.inside("get", kind, "-o", "json"))["items"]
        return {item["metadata"]["name"]: item for item in items}

    def pods(self):
        return self.get("pods")

    def variables(self, default=(), **profiles):
        return {
            "CELLWRIGHT_RUNTIME": "kubernetes",
            "CELLWRIGHT_KUBECONFIG": str(self.kubeconfig),
            "CELLWRIGHT_KUBERNETES_IMAGE": self.image,
            "CELLWRIGHT_KUBERNETES": json.dumps({"default": _SMALL | dict(default), **profiles}),
        }


def pod_of(agent, **arguments):
    return re.search(r"Pod: (\S+)", agent.ok("workspace_status", **arguments).text)[1]
