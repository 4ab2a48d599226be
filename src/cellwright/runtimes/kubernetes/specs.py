"""The specs of our pods and network policies."""

import math
import re
import secrets
from dataclasses import dataclass

from cellwright.runtimes.code_bundle import script
from cellwright.runtimes.kubernetes.cluster import Resource
from cellwright.runtimes.kubernetes.profile import PodProfile

CONTAINER = "workspace"
TOP = "/workspace"
INSTALLATION = "cellwright/installation"
_NETWORK = "cellwright/network"
_OURS = {"app.kubernetes.io/managed-by": "cellwright"}
# For copying files back, between our own deadline and the cluster's.
_SYNC_SECONDS = 900
# Where clouds hand a node's own credentials to whoever asks.
_METADATA_RANGES = {"0.0.0.0/0": "169.254.0.0/16", "::/0": "fd00:ec2::254/128"}


@dataclass(frozen=True)
class PodLimits:
    """The limits of one pod, from its profile and the policy."""

    open_network: bool
    memory_bytes: int
    disk_bytes: int | None
    seconds: float
    orphan_timeout: float


def new_pod_name(workspace: str) -> str:
    plain = re.sub("[^a-z0-9]+", "-", workspace.lower())[:40].strip("-")
    return "-".join(filter(None, ["cellwright", plain, secrets.token_hex(4)]))


def network_policy(is_open: bool) -> Resource:
    """The open or closed policy. All pods share the two, so each predates its pod. No ingress."""
    kind = "open" if is_open else "closed"
    outside = [
        {"ipBlock": {"cidr": every, "except": [but]}} for every, but in _METADATA_RANGES.items()
    ]
    # Some clusters have their name server in the range that is left out.
    names = [{"port": 53, "protocol": protocol} for protocol in ("UDP", "TCP")]
    egress = [{"to": [*outside, {"namespaceSelector": {}}]}, {"ports": names}]
    return {
        "metadata": {"name": f"cellwright-{kind}", "labels": _OURS},
        "spec": {
            "podSelector": {"matchLabels": {_NETWORK: kind}},
            "policyTypes": ["Ingress", "Egress"],
            "egress": egress if is_open else [],
        },
    }


def pod(name: str, installation: str, profile: PodProfile, limits: PodLimits) -> Resource:
    """A pod's spec, which meets the restricted Pod Security Standard."""
    network = "open" if limits.open_network else "closed"
    shared_memory = {"medium": "Memory", "sizeLimit": str(limits.memory_bytes // 2)}
    volumes = {"workspace": (TOP, {}), "tmp": ("/tmp", {}), "shm": ("/dev/shm", shared_memory)}
    boot = script("runtimes.worker.pod.boot")
    container = {
        "name": CONTAINER,
        "image": profile.image,
        "imagePullPolicy": profile.image_pull_policy,
        "command": [profile.python, "-c", boot, str(limits.orphan_timeout)],
        # Python imports from where it starts, so that is nowhere that code can write.
        "workingDir": "/",
        "env": [
            # Libraries would otherwise start a thread for each of the node's cores.
            {"name": "OMP_NUM_THREADS", "value": str(math.ceil(profile.cpu))},
            # The image's user may have their home where code can write.
            {"name": "PYTHONNOUSERSITE", "value": "1"},
            {"name": "JUPYTER_IMAGE", "value": profile.image},
        ],
        "resources": _resources(profile, limits),
        "volumeMounts": [{"name": key, "mountPath": path} for key, (path, _) in volumes.items()],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    return {
        "metadata": {
            "name": name,
            "labels": {**_OURS, INSTALLATION: installation, _NETWORK: network},
        },
        "spec": {
            "containers": [container],
            "volumes": [{"name": key, "emptyDir": kind} for key, (_, kind) in volumes.items()],
            # Under cgroups 2, too much memory ends the whole container. Its files then survive.
            "restartPolicy": "OnFailure",
            "activeDeadlineSeconds": math.ceil(limits.seconds) + _SYNC_SECONDS,
            "terminationGracePeriodSeconds": 5,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "securityContext": {
                "runAsNonRoot": True,
                **dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), profile.user),
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "imagePullSecrets": [{"name": secret} for secret in profile.image_pull_secrets],
            "nodeSelector": profile.node_selector,
            "tolerations": profile.tolerations,
            "runtimeClassName": profile.runtime_class,
        },
    }


def _resources(profile: PodProfile, limits: PodLimits) -> Resource:
    """The container's limits and requests. A limit with no request is its own request."""
    most = {"cpu": f"{profile.cpu * 1000:.0f}m", "memory": str(limits.memory_bytes)}
    requests = {"cpu": f"{min(profile.cpu_request or profile.cpu, profile.cpu) * 1000:.0f}m"}
    if limits.disk_bytes:
        most["ephemeral-storage"] = str(limits.disk_bytes)
        requests["ephemeral-storage"] = str(min(profile.disk or 0, limits.disk_bytes))
    if profile.gpus:
        most[profile.gpu_resource] = str(profile.gpus)
    return {"limits": most, "requests": requests}
