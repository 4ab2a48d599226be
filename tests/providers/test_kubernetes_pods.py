"""What a pod is given, and what it is kept from."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.cluster import pod_of
from support.dataflow import SLOW, cached, refresh
from support.harness import close, eventually, until_file
from support.servers.package_index import Index, source_files
from support.serving import TOKEN, Server

pytestmark = pytest.mark.cluster

# Its own server, so that nothing is aimed out of the pod.
CONNECT = """
import socket
server = socket.create_server(('127.0.0.1', 0))
socket.create_connection(server.getsockname()).close()
"""
STRICT = """
extends: strict
runtimes: [kubernetes]
packages: {index_url: "%s", allow: {lib: "1.0", app: "1.0"}}
budget:
  max_memory_bytes: 500MB
  max_disk_bytes: 1GB
  max_cost: 3
  rates: {kubernetes: 2}
  on_exceeded: TERMINATE
  grace: 100
"""
# Stands in for a node whose Linux is too old.
NO_LANDLOCK = """
import sys
if "cellwright.service" in sys.orig_argv:
    from cellwright.runtimes.kubernetes import exec_stream
    scripts = exec_stream._code()["scripts"]
    scripts["landlock"] = scripts["landlock"].replace("_LEAST_VERSION = 3", "_LEAST_VERSION = 99")
"""

# CUDA's kind of server works, and neither the worker nor the kernel's own sockets can be reached.
UNIX_SOCKETS = """
import contextlib, socket, subprocess
subprocess.run("echo name > /proc/self/task/$$/comm", shell=True, check=True)
with contextlib.suppress(PermissionError), open("/proc/1/mem", "r+b"):
    raise AssertionError("the worker's memory")
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
    server.bind("\\0own"); server.listen()
names = {line.split()[-1] for line in open("/proc/net/unix") if "cellwright" in line}
assert "@cellwright" in names and len(names) > 4, names
for name in names:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as client:
        client.connect(name.replace("@", "\\0"))
        raise AssertionError(name)
"""


@pytest.mark.thorough
def test_what_needs_building_is_built_beside_the_daemon(cluster_site):
    for path, text in source_files("shop", "1.0").items():
        cluster_site.write(f"shop/{path}", text)
    with Index() as index:
        index.add("lib", "1.0")
        index.add_source("old", "1.0", tools=["lib"])
        agent = cluster_site.agent_under(f"packages: {{index_url: '{index.url}'}}")
        agent.finish("open_workspace", runtime="kubernetes", inputs=["shop"])
        installed = agent.finish("install_packages", packages=["old", "-e shop"])
        assert installed.status == "ok", installed
        assert "1.0 1.0" in agent.run("import old, shop\nprint(old.VERSION, shop.VERSION)")
        assert "REPRODUCIBLE" in agent.finish("publish_notebook")


@pytest.mark.thorough
def test_a_strict_job_is_confined_and_installs_caches_and_publishes(cluster_site, cluster):
    site = cluster_site
    with Index("index-password-9") as index:
        index.add("lib", "1.0")
        index.add("app", "1.0", ["lib", "packaging"])
        agent = site.agent_under(STRICT % index.url)
        assert "Cluster: kubernetes" in agent.ok("list_workspaces")
        assert agent.finish("install_packages", packages=["lib"]).status == "ok"
        assert agent.finish("install_packages", packages=["app"]).status == "ok"
        assert "lib 1.0\napp 1.0" in agent.ok("run_shell", command="lib-says; app-says")

        # Its namespace enforces the restricted standard, so that it exists shows the rest.
        pod = cluster.pods()[pod_of(agent)]
        assert pod["spec"]["containers"][0]["resources"]["limits"] == {
            "cpu": "2",
            "memory": "500M",
            "ephemeral-storage": "4G",
        }
        assert pod["spec"]["activeDeadlineSeconds"] == 3 / 2 * 3600 + 100 + 900
        assert all("emptyDir" in volume for volume in pod["spec"]["volumes"])
        fence = json.loads(
            cluster.inside("get", "netpol/cellwright-closed", "-o", "jsonpath={.spec}")
        )
        assert fence.pop("podSelector")["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert fence == {"policyTypes": ["Ingress", "Egress"]}

        status = agent.ok("workspace_status")
        assert "2 CPUs, 500 MB of memory" in status
        given = status.meta["guarantees"]
        assert (given["network isolation"], given["network allowlist"]) == ("enforced", "absent")
        assert "This sandbox has no network" in agent.call("run_code", code=CONNECT, scratch=True)
        for command in ("ls /workspace/cellwright/sockets", "date > ../packages/current/lib/x"):
            assert "Permission denied" in agent.call("run_shell", command=command)
        agent.run(UNIX_SOCKETS, scratch=True)
        assert "KUBERNETES" not in agent.ok("run_shell", command="export -p; ! ls /var/run/secrets")

        site.write("seed.txt", "21")
        # A node may forbid the file watcher, and an unknown library then prevents caching.
        slow = "answer = 2 * int(open('seed.txt').read())\n" + SLOW
        agent.run(slow, cell="slow", inputs=["seed.txt"])
        agent.run("import app\nprint(app.VERSION, answer, file=open('answer.txt', 'w'))")
        assert cached(refresh(agent, restart=True)) == ["slow"]
        agent.ok("write_file", path="by-hand.txt", content="")
        agent.run("open('/workspace/files/by-hand.txt').read()", cell="hidden")
        assert "by-hand.txt" in agent.finish("publish_notebook").text
        agent.edit({"op": "delete", "cell": "hidden"})
        published = agent.finish("publish_notebook")
        assert "REPRODUCIBLE" in published
    bundle = site.root / published.meta["bundle"]["path"]
    assert (bundle / "outputs/answer.txt").read_text() == "1.0 42\n"
    assert json.loads((bundle / "lock.json").read_text())["image"] == cluster.image
    site.assert_kept_secret(["index-password-9"])


@pytest.mark.thorough
def test_a_move_to_an_open_pod_which_is_released_before_its_deadline(cluster_site, cluster):
    brief = cluster.variables(brief={"lifetime": 30})
    agent = cluster_site.agent_under("network_profile: FULL_NETWORK", env=brief)
    name = agent.finish("open_workspace", runtime="local", in_place=False).meta["workspace"]
    agent.ok("write_file", path="from-home.txt", content="carried")
    assert agent.finish("open_workspace", workspace=name, runtime="kubernetes:brief").status == "ok"
    (pod,) = cluster.pods().values()
    assert pod["metadata"]["labels"]["cellwright/network"] == "open"
    assert "Network: open" in agent.ok("workspace_status")
    work = f"{CONNECT}open('made.txt', 'w').write(open('from-home.txt').read())\n"
    stopped = agent.finish("run_code", code=work + until_file("never"))
    assert (stopped.status, "close to its deadline" in stopped) == ("interrupted", True), stopped
    eventually(lambda: not cluster.pods())
    assert "carried" in agent.ok("read_file", path="made.txt")


@pytest.mark.thorough
def test_a_node_without_landlock_is_declared_or_refused(own_cluster_site, cluster):
    site = own_cluster_site
    site.env["PYTHONPATH"] = str(site.write("hook/sitecustomize.py", NO_LANDLOCK).parent)
    site.write("secret.csv", "1")
    strict = site.agent_under("extends: strict\nruntimes: [kubernetes]")
    refused = strict.finish("run_code", code="1", inputs=["secret.csv"])
    assert (refused.status, refused.error) == ("error", "denied"), refused
    assert "requires network isolation" in refused
    assert "without Landlock" in refused
    eventually(lambda: not cluster.pods())

    agent = site.agent()
    assert "Not given on kubernetes: network isolation" in agent.finish("run_code", code=CONNECT)
    assert "Network: open" in agent.ok("workspace_status")


@pytest.mark.timeout(600)
@pytest.mark.thorough
def test_twenty_workspaces_run_at_once_over_the_nodes(own_cluster_site, cluster):
    names = [f"run-{number}" for number in range(20)]
    with Server(own_cluster_site, "--auth-token", TOKEN) as server, ThreadPoolExecutor(5) as pool:
        agent = server.agent(TOKEN)

        def begin(name):
            opened = agent.finish("open_workspace", workspace=name, wait=50)
            assert opened.status == "ok", opened
            code = f"print({name!r} + input())"
            assert agent.finish("run_code", workspace=name, code=code).status == "needs_input"

        def end(name):
            answered = agent.finish("control_kernel", workspace=name, action="input", text=" ends")
            assert f"{name} ends" in answered
            close(agent, workspace=name)

        # Each is then in the middle of a cell.
        list(pool.map(begin, names))
        nodes = Counter(pod["spec"]["nodeName"] for pod in cluster.pods().values())
        assert (nodes.total(), len(nodes) > 1) == (20, True)
        list(pool.map(end, names))
    eventually(lambda: not cluster.pods())


def test_the_cluster_takes_the_servers_manifests_and_its_role_is_narrow(cluster):
    assert cluster.create(*cluster.not_made, flags=["--dry-run=server"]).count("created") == 3
    account = f"--as=system:serviceaccount:{cluster.server_namespace}:cellwright"

    def may(verb, what, namespace):
        return cluster.kubectl("auth", "can-i", verb, what, "-n", namespace, account, check=False)

    assert may("create", "pods", cluster.namespace) == "yes\n"
    assert may("create", "pods", cluster.server_namespace) == "no\n"
    assert may("get", "secrets", cluster.namespace) == "no\n"
