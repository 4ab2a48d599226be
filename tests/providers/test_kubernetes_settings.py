"""A cluster that is set up wrongly says how. No cluster is needed for that."""

import json
import socket
import tomllib
from pathlib import Path

from support.cluster import MANIFESTS

TOKEN = "a-token-of-the-kubeconfig"


def kubeconfig(port):
    return {
        "current-context": "ours",
        "contexts": [{"name": "ours", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": f"https://127.0.0.1:{port}"}}],
        "users": [{"name": "u", "user": {"token": TOKEN}}],
    }


def test_each_mistake_in_a_profile_is_named(site):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        # As an editor on Windows saves it.
        text = json.dumps(kubeconfig(deaf.getsockname()[1]), indent=1).replace("\n", "\r\n")
        default = {"image": "kernel", "kubeconfig": str(site.write("config", "\ufeff" + text))}
        mistakes = {
            "`memory` is not a size": {"memory": "a lot"},
            "`cpu` is not a number of cores": {"cpu": "two"},
            "`namespace` is no name that Kubernetes takes": {"namespace": "My Team"},
            "`user` cannot be used": {"user": 0},
            "node_selector": {"node_selecter": {"pool": "a"}},
            "has no context theirs. Have a person name one of: ours": {"context": "theirs"},
            "absent cannot be used": {"kubeconfig": str(site.root / "absent")},
            "it is no kubeconfig": {"kubeconfig": str(site.write("torn", f"token: [{TOKEN}"))},
            "The cluster cannot be reached": {},
        }
        profiles = {f"p{n}": default | given for n, given in enumerate(mistakes.values())}
        variables = {"CELLWRIGHT_KUBERNETES": json.dumps(profiles)}
        agent = site.agent("--remote-timeout", "1", env=variables)
        for name, words in zip(profiles, mistakes, strict=True):
            refused = agent.finish("open_workspace", runtime=f"kubernetes:{name}")
            assert (refused.status, words in refused) == ("refused", True), refused
    unknown = agent.refused("runtime_unavailable", "open_workspace", runtime="kubernetes:gpu")
    assert "Use one of: kubernetes:p0, " in unknown
    assert "[kubernetes.NAME]" in site.command("list", "--kubernetes", "gpu", expect=2).stderr
    site.assert_kept_secret([TOKEN])


def test_the_shipped_settings_keep_code_out_of_the_servers_own_pod(site):
    config = (MANIFESTS / "config.toml").read_text()
    folder = str(Path(tomllib.loads(config)["policy"]).parent)
    site.write("xdg/cellwright/config.toml", config.replace(folder, str(MANIFESTS)))
    variables = {"XDG_CONFIG_HOME": str(site.root / "xdg")}
    agent = site.agent("--kubeconfig", str(site.root / "absent"), env=variables)
    assert "It allows: kubernetes" in agent.refused("denied", "open_workspace", runtime="local")
    # The profile is sound, so it gets as far as looking for the cluster.
    assert "absent cannot be used" in agent.finish("run_code", code="1")
