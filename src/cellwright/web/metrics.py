"""Prometheus metrics. No label names a subject or a workspace, as any subject may read them."""

from functools import partial

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from starlette.responses import Response

from cellwright.core.actions.approvals import pending_requests
from cellwright.core.actions.runs import Activity
from cellwright.core.workspaces.manager import WorkspaceManager
from cellwright.store.records import Status

_BUCKETS = (0.005, 0.02, 0.1, 0.5, 2, 10, 30, 60)


class Metrics:
    """The counters and gauges of one server."""

    def __init__(self, core: WorkspaceManager) -> None:
        self._core = core
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "cellwright_http_requests", "HTTP requests", ["route", "status"], registry=registry
        )
        self.calls = Counter(
            "cellwright_tool_calls", "Tool calls", ["tool", "status"], registry=registry
        )
        self.call_seconds = Histogram(
            "cellwright_tool_call_seconds",
            "Time to a tool's reply",
            ["tool"],
            buckets=_BUCKETS,
            registry=registry,
        )
        gauge = partial(Gauge, registry=registry)
        self._workspaces = gauge("cellwright_workspaces", "Workspaces", ["status"])
        runs = gauge("cellwright_runs", "Runs under way or queued")
        runs.set_function(lambda: sum(len(Activity.of(w).jobs) for w in core.open_in_memory()))
        machines = gauge("cellwright_remote_machines", "Workspaces that hold a remote machine")
        machines.set_function(lambda: len(core.holding_machines()))
        approvals = gauge("cellwright_approvals_waiting", "Requests that wait for a person")
        approvals.set_function(lambda: len(pending_requests(core)))

    def response(self) -> Response:
        for status in Status:
            manifests = self._core.index.manifests.values()
            self._workspaces.labels(status).set(sum(m.status is status for m in manifests))
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)
