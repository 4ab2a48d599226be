"""What goes wrong on a cluster is reported as what it is, and no notebook is lost."""

import json
import random
from contextlib import closing

import pytest
from support.cluster import FlakyProxy, pod_of
from support.harness import close, eventually, until_file

pytestmark = pytest.mark.cluster

ENDLESS = f"print('begun')\n{until_file('never')}"
GREED = "hoard = [b'x' * 10**8 for _ in range(20)]"


def hold(agent, tool, **arguments):
    run = agent.call(tool, wait=0, **arguments).meta["run"]
    assert run
    eventually(lambda: "begun" in agent.call("wait_for_run", run=run, wait=1), 120)
    return run


def assert_lost(agent, run, words):
    lost = agent.finish("wait_for_run", run=run)
    assert (lost.status, lost.error, words in lost) == ("interrupted", "runtime_lost", True), lost
    assert "The notebook is safe" in lost


def in_pod(cluster, pod, command):
    return cluster.inside("exec", pod, "--", "sh", "-c", command)


@pytest.mark.thorough
def test_a_pod_that_cannot_be_had_says_why_and_is_not_left(cluster_site, cluster):
    runtime_class = {"metadata": {"name": cluster.namespace}, "handler": "runsc"}
    toleration = {"key": "accelerator", "operator": "Exists"}
    profiles = {
        "gpu": {
            "gpus": 2,
            "node_selector": {"no-such-label": True},
            "tolerations": [toleration],
            "runtime_class": cluster.namespace,
        },
        "huge": {"memory": "255Gi", "start_timeout": 3, "node_selector": {"no-such-label": "a"}},
        "greedy": {"memory": "300Gi"},
        "absent": {"image": "localhost/absent:1", "image_pull_policy": "Never"},
        "no-python": {"python": "python-none"},
        "elsewhere": {"namespace": cluster.server_namespace},
    }
    variables = cluster.variables(**profiles)
    agent = cluster_site.agent(env=variables)
    for profile, words in {
        "huge": "No node can take the pod",
        "greedy": "quota has no room for another pod",
        "absent": "The image localhost/absent:1 was not found",
        "no-python": "could not run Python",
        "elsewhere": "grant the role",
    }.items():
        refused = agent.finish("open_workspace", workspace=profile, runtime=f"kubernetes:{profile}")
        assert (refused.error, words in refused) == ("runtime_unavailable", True), refused
        eventually(lambda: not cluster.pods())

    findings = cluster_site.command("doctor", env=cluster_site.env | variables, expect=1).stdout
    assert f"kubernetes: it may have pods in {cluster.namespace}" in findings
    assert "kubernetes:greedy: The namespace's quota" in findings
    assert "kubernetes:elsewhere: The cluster does not let us" in findings

    cluster.create({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", **runtime_class})
    try:
        agent.call("open_workspace", workspace="gpu", runtime="kubernetes:gpu", wait=0)
        agent.wait_to_see("waiting for a node", workspace="gpu")
    finally:
        cluster.kubectl("delete", "runtimeclass", cluster.namespace)
    (spec,) = (pod["spec"] for pod in cluster.pods().values())
    assert spec["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "2"
    assert (spec["runtimeClassName"], spec["tolerations"][0]) == (cluster.namespace, toleration)
    assert spec["nodeSelector"] == {"no-such-label": "true"}
    close(agent, workspace="gpu")


def test_too_much_memory_and_a_deletion_lose_no_notebook(cluster_site, cluster):
    cluster_site.write("data.txt", "7")
    # With a request that equals its limit, a pod's processes start with no leaning to be killed.
    small = {"memory": "150MB", "cpu": 1, "cpu_request": 1}
    agent = cluster_site.agent(env=cluster.variables(small))
    load = "x = int(open('data.txt').read()); open('made.txt', 'w').close()"
    assert agent.finish("run_code", code=load, inputs=["data.txt"]).status == "ok"
    pod = pod_of(agent)

    # The first time, the whole container goes, as it always does under cgroups 2.
    in_pod(cluster, pod, "echo 1000 > /proc/1/oom_score_adj")
    for _ in range(2):
        died = agent.finish("run_code", code=GREED, scratch=True)
        assert (died.status, died.error) == ("kernel_died", "budget_exceeded"), died
        assert "ran out of memory, and was killed at its pod's limit of 150 MB" in died
    assert cluster.pods()[pod]["status"]["containerStatuses"][0]["restartCount"] > 0

    run = hold(agent, "run_code", code=f"open('made.txt')\n{ENDLESS}")
    cluster.inside("delete", "pod", pod, "--wait=false")
    assert_lost(agent, run, "The pod was deleted")
    assert agent.finish("run_cells", cells=["c1"]).status == "ok"
    assert agent.value("x") == "7"
    assert agent.saved().cells[1].outputs[0].text == "begun\n"


@pytest.mark.thorough
def test_an_eviction_and_a_lost_node_are_told_apart(cluster_site, cluster, tmp_path):
    def patch(*flags, **fields):
        cluster.inside("patch", "pod", pod, *flags, "--patch", json.dumps(fields))

    with closing(FlakyProxy(cluster, tmp_path)) as proxy:
        agent = cluster_site.agent("--kubeconfig", str(proxy.kubeconfig))
        run = hold(agent, "run_code", code=ENDLESS)
        pod = pod_of(agent)
        # The stream dies, and the pod is marked as Kubernetes would, with no harm to the node.
        # A live kubelet takes the mark off a pod that still runs.
        with proxy.cut():
            patch(metadata={"finalizers": ["cellwright.test/keep"]})
            cluster.inside("delete", "pod", pod, "--wait=false")
            eventually(lambda: cluster.pods()[pod]["metadata"]["deletionGracePeriodSeconds"] == 0)
            mark = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}
            patch("--subresource=status", status={"conditions": [mark]})
        try:
            assert_lost(agent, run, "The pod's node was lost")
        finally:
            patch(metadata={"finalizers": None})

        run = hold(agent, "run_shell", command="echo begun; sleep 600")
        pod = pod_of(agent)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/{cluster.namespace}/pods/{pod}/eviction"
        cluster.kubectl("create", "--raw", path, "-f", "-", given=json.dumps(eviction))
        assert_lost(agent, run, "The pod was evicted")
        eventually(lambda: not cluster.pods())


@pytest.mark.thorough
def test_a_dropped_stream_loses_no_output_and_no_bytes(cluster_site, cluster, tmp_path):
    content = random.Random(2).randbytes(6_000_000)
    cluster_site.write("weights.bin", content)
    with closing(FlakyProxy(cluster, tmp_path)) as proxy:
        agent = cluster_site.agent("--kubeconfig", str(proxy.kubeconfig))
        flood = "for n in range(5000): print(n)\nopen('printed', 'w').close()\nruns += 1\n1 / 0"
        assert agent.finish("run_code", code="runs = 0").status == "ok"
        pod = pod_of(agent)
        hold(agent, "run_code", code=f"print('begun')\n{until_file('go')}{flood}")
        with proxy.cut():
            wait = "until test -e printed; do sleep 0.1; done"
            in_pod(cluster, pod, f"cd /workspace/files; date > go; {wait}")
            agent.wait_to_see("Code that was running goes on")
        assert "ZeroDivisionError" in agent.finish("wait_for_run", run="r2")
        assert agent.value("runs") == "1"

        proxy.bytes_until_break = 3_000_000
        assert agent.finish("import_artifact", source="weights.bin").status == "ok"
        agent.ok("run_shell", command="cp weights.bin copy.bin")
        proxy.bytes_until_break = 3_000_000
        notebook = agent.saved()
        assert agent.log("machine.reconnected").count("machine.reconnected") >= 3
    assert (agent.folder() / "copy.bin").read_bytes() == content
    printed = "".join(output.get("text", "") for output in notebook.cells[1].outputs)
    assert printed.split() == ["begun", *map(str, range(5000))]


def test_a_killed_daemons_pods_are_adopted_and_only_its_own_orphans_go(own_cluster_site, cluster):
    site = own_cluster_site
    agent, hasty = site.agent(), site.agent("--orphan-timeout", "5")
    code = f"x = 41\nprint('begun')\n{until_file('go')}print('in the gap')\nopen('printed', 'w')"
    assert hasty.finish("run_code", code="print('brief')").status == "ok"
    hold(agent, "run_code", code=code)
    pod, left_alone = pod_of(agent), pod_of(hasty)
    site.kill_daemon()

    def lookalike(name, **labels):
        copy = cluster.pods()[pod]
        metadata = {"name": name, "namespace": cluster.namespace}
        metadata["labels"] = copy["metadata"]["labels"] | labels
        spec = copy["spec"] | {"nodeName": None, "nodeSelector": {"no-such-label": "a"}}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}

    cluster.create(lookalike("orphan"), lookalike("theirs", **{"cellwright/installation": "b"}))
    in_pod(
        cluster, pod, "cd /workspace/files; date > go; until test -e printed; do sleep 0.1; done"
    )
    eventually(lambda: cluster.pods()[left_alone]["status"]["phase"] == "Succeeded")

    followed = eventually(lambda: (r := agent.finish("wait_for_run", run="r1")).ran and r)
    assert "The daemon stopped during r1" in followed
    assert "in the gap" in followed
    assert agent.value("x") == "41"
    assert "no daemon came for it" in hasty.ok("workspace_status")
    eventually(lambda: set(cluster.pods()) == {pod, "theirs"})
    cluster.inside("delete", "pod", "theirs")
    assert hasty.saved().cells[0].outputs[0].text == "brief\n"
    assert "in the gap" in str(agent.saved().cells[0].outputs)
