"""What a pod's status means, in plain words."""

import re
from dataclasses import dataclass

from cellwright.runtimes.kubernetes.cluster import Resource
from cellwright.runtimes.kubernetes.specs import CONTAINER
from cellwright.text import shorten

DELETED = "The pod was deleted"
NEEDS = "It takes an image with Python 3.9 or newer and ipykernel; a person can fix the profile."
_NODE_LOST = "The pod's node was lost"
# By the reason of the condition DisruptionTarget.
_DISRUPTIONS = {
    "EvictionByEvictionAPI": "The pod was evicted, as when its node is drained",
    "PreemptionByScheduler": "The pod was evicted, to make room for one of higher priority",
    "DeletionByTaintManager": f"{_NODE_LOST}, or taken out of use",
    "DeletionByPodGC": _NODE_LOST,
}
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff")
_NO_SUCH_IMAGE = re.compile("not found|does not exist|denied|unauthorized|manifest unknown", re.I)


@dataclass(frozen=True)
class PendingReason:
    """Why a pod is not running yet."""

    # What to say if it stays so.
    message: str
    # What to show meanwhile.
    phase: str = ""
    is_final: bool = False


def _condition(pod: Resource, kind: str, status: str) -> Resource:
    conditions = pod["status"].get("conditions", ())
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), {})


def _container(pod: Resource) -> Resource:
    """The status of our container, found by name, as a cluster may add containers of its own."""
    by_name = {known["name"]: known for known in pod["status"].get("containerStatuses", ())}
    found: Resource = by_name.get(CONTAINER, {"state": {}, "restartCount": 0})
    return found


def _message_of(part: Resource) -> str:
    text = " ".join((part.get("message") or part.get("reason") or "no reason given").split())
    return shorten(text, 400).rstrip(".")


def is_running(pod: Resource) -> bool:
    return "running" in _container(pod)["state"]


def is_node_silent(pod: Resource) -> bool:
    """Whether the node has stopped answering: with no probes, nothing else makes a pod unready."""
    return is_running(pod) and bool(_condition(pod, "Ready", "False"))


def _last_ending(pod: Resource) -> Resource:
    container = _container(pod)
    state, last_state = container["state"], container.get("lastState", {})
    return state.get("terminated") or last_state.get("terminated") or {}


def ran_out_of_memory(pod: Resource) -> bool:
    """Whether memory ended the container. The reason alone stays after any process's OOM kill."""
    ending = _last_ending(pod)
    return (ending.get("reason"), ending.get("exitCode")) == ("OOMKilled", 137)


def endings(pod: Resource) -> int:
    """How often its container has ended."""
    restarts: int = _container(pod)["restartCount"]
    return restarts + bool(_last_ending(pod) and not is_running(pod))


def loss_cause(pod: Resource) -> str | None:
    """Why it is gone, or going, with its files."""
    status, disruption = pod["status"], _condition(pod, "DisruptionTarget", "True")
    if status.get("reason") == "DeadlineExceeded":
        return "The pod reached its deadline"
    if status.get("reason") == "Evicted" or disruption.get("reason") == "TerminationByKubelet":
        return f"The pod was evicted by its node ({_message_of(disruption or status)})"
    is_deleted = "deletionTimestamp" in pod["metadata"]
    if is_deleted or status.get("phase") == "Failed":
        cause = DELETED if is_deleted else f"The pod failed ({_message_of(status)})"
        return _DISRUPTIONS.get(disruption.get("reason", ""), cause)
    if status.get("phase") == "Succeeded" or _last_ending(pod).get("reason") == "Completed":
        return "The pod ended itself, as no daemon came for it within orphan-timeout"
    return None


def pending_reason(pod: Resource, image: str) -> PendingReason:
    if unscheduled := _condition(pod, "PodScheduled", "False"):
        why = _message_of(unscheduled).partition(" preemption: ")[0]
        why = why.removesuffix(" no new claims to deallocate,").rstrip(".")
        message = (
            f"No node can take the pod ({why}). Try later, use another profile, or have a person "
            "add a node."
        )
        return PendingReason(message, f"waiting for a node ({why})")
    if ending := _last_ending(pod):
        cause = f"{_message_of(ending)[-200:]}; exit code {ending['exitCode']}"
        message = f"{image} could not run Python ({cause}). {NEEDS}"
        if ran_out_of_memory(pod):
            message = "The pod ran out of memory as it started. It needs about 200 MB."
        return PendingReason(message, is_final=True)
    waiting = _container(pod)["state"].get("waiting", {})
    reason, why = waiting.get("reason", ""), _message_of(waiting)
    advice = "Have a person check the profile's image and image_pull_secrets."
    is_missing = reason in _PULL_FAILURES and _NO_SUCH_IMAGE.search(why)
    if is_missing or reason in ("ErrImageNeverPull", "InvalidImageName"):
        return PendingReason(f"The image {image} was not found ({why}). {advice}", is_final=True)
    if reason in _PULL_FAILURES:
        message = f"The image {image} could not be pulled ({why}). {advice}"
        return PendingReason(message, f"trying again to pull {image}")
    message = (
        f"The pod did not start ({why}). Try again, or have a person look at its namespace's "
        "events."
    )
    is_final = reason == "CreateContainerConfigError"
    return PendingReason(message, f"starting the pod, and pulling {image} if need be", is_final)
