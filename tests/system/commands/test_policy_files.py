"""Policies as people type them, and what stops the start."""

import pytest
from support.harness import REPOSITORY, read_valid

from cellwright.errors import Refusal
from cellwright.policy.parsing import parse_policy

CLEAN = """\
extends: strict
sandbox: required
runtimes: [local, "colab:T4"]
network_profile: ALLOWLIST
network_allow: ["data.example.com:443"]
packages:
  allow: {pandas: "2.10", scikit-learn: {version: "1.7.0", sha256: ["%s"]}}
  deny_unlisted: true
execution: {max_cell_runtime: 600, max_training_runs: 4, expensive_after: 60}
budget: {max_runtime: 7200, max_memory_bytes: 8589934592, max_disk_bytes: 8000000000,
         on_exceeded: TERMINATE}
capabilities:
  - capability: notebook.read
  - {capability: cell.execute, risk: medium, limits: {max_calls: 1000, network: NO_NETWORK}}
  - {capability: package.install, approval: true}
""" % ("ab" * 32)

TYPED = """\ufeffExtends: Strict\r
Sandbox: REQUIRED\r
runtimes:\r
- local\r
- colab:T4\r
network-profile: allowlist   # only our data\r
network_allow: https://Data.Example.com/\r
packages:\r
  allow:\r
    Pandas: 2.10\r
    scikit_learn: {Version: ==1.7.0, sha256: "sha256:%s"}\r
  deny_unlisted: yes\r
execution: {max_cell_runtime: 10 min, max_training_runs: 4, expensive_after: 1m}\r
budget:\r
  MAX_RUNTIME: 2 hours\r
  max_memory_bytes: 8 GiB\r
  max_disk_bytes: 8GB\r
  on_exceeded: terminate\r
capabilities:\r
  - colab.notebook.read\r
  - capability: Cell.Execute\r
    risk: Medium\r
    limits:\r
      max_calls: 1,000\r
      network: no-network\r
  - {capability: package.install, approval: True}\r
""" % ("AB" * 32)


def test_a_policy_as_people_type_it_is_the_clean_one():
    typed = parse_policy(TYPED.encode(), "p")
    assert typed.model_dump() == parse_policy(CLEAN.encode(), "p").model_dump()
    assert typed.packages.allow["pandas"].version == "==2.10"
    assert typed.budget.max_cpu_seconds == 3600


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ("", "it is empty"),
        ("a: [", "not valid YAML"),
        ("- sandbox", "`key: value` lines"),
        ("a: &a [x]\nb: *a", "Aliases are not read"),
        ("netwrok_profile: NO_NETWORK", "unknown key `netwrok_profile`. Write `network_profile`"),
        ("name: strict", "unknown key `name`"),
        ("budget: {max_ram: 1GB}", "`budget` has the unknown key `max_ram`"),
        ("workspace_ttl: 1h\nworkspace_ttl: 9h", "given twice"),
        ("workspace_ttl: 1h\nWorkspace-TTL: 9h", "given twice"),
        ("workspace_ttl: forever", "`workspace_ttl` is not a duration"),
        ("extends: lax", "`extends` has to be 'personal' or 'strict'"),
        ("sandbox:", "`sandbox` has to be"),
        ("capabilities:", "`capabilities` is empty. Write []"),
        ("budget:", "`budget` is empty"),
        ("capabilities: [{capability: file.read, resource: {path: }}]", "path` is empty"),
        ("capabilities: [{capability: shell.execute, risk: low}]", "has to be high"),
        ("runtimes:", "`runtimes` is empty"),
        ("budget: {max_cost: -1}", "`budget.max_cost` is not a number"),
        ("budget: {max_cost: }", "`budget.max_cost` is not a number"),
        ("budget: {max_memory_bytes: 8}", "`budget.max_memory_bytes` is not a size"),
        ("execution: {max_training_runs: 2.5}", "is not a whole number"),
        ("packages: {allow: {a: latest}}", "`packages.allow.a.version` is not a version"),
        ("packages: {allow: {a: {sha256: abc}}}", "is not a SHA-256"),
        ("packages: {allow: {a-b: 1, A_B: 2}}", "given twice"),
        ("capabilities: [cell.run]", "`capabilities[1].capability` has to be"),
        ("capabilities: [{risk: low}]", "`capabilities[1].capability` is missing"),
        ("capabilities: [{capability: file.read, approval: maybe}]", "true or false"),
        ("network_profile: ALLOWLIST\nnetwork_allow: [a.example/x]", "is not a host"),
        ("network_allow: [a.example]", "Set network_profile: ALLOWLIST"),
        ("network_profile: ALLOWLIST", "needs hosts in `network_allow`"),
        ("extends: strict\nsandbox: none", "nothing to enforce NO_NETWORK"),
        ("extends: strict\npackages: {deny_unlisted: no}", "only listed packages"),
        ("capabilities: [{capability: cell.execute, limits: {network: FULL_NETWORK}}]", "wider"),
        ("capabilities: [{capability: cell.execute, resource: {path: a}}]", "cannot confine"),
    ],
)
def test_a_policy_never_falls_back_to_a_looser_one(policy, cause):
    with pytest.raises(Refusal) as refusal:
        parse_policy(policy.encode(), "p")
    assert cause in refusal.value.message


def test_a_bad_policy_stops_the_start_and_shows_no_password(site):
    path = site.write("policy.yaml", "packages: {index_url: 'https://me:hunter2@x.example/}\n")
    complaint = site.command("mcp", "--policy", path, expect=2, input="").stderr
    assert ("not valid YAML" in complaint, "hunter2" in complaint) == (True, False)


def test_the_demo_runs_under_the_sample_of_a_strict_policy(site):
    shown = site.command("demo", "--policy", REPOSITORY / "docs/examples/analysis.yaml").stdout
    assert "Forecast for January 2026" in shown
    assert "Nothing was published" in shown
    assert len(read_valid(site.root / "notebooks/work-1.ipynb").cells) == 4
