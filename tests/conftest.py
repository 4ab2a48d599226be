import json
import os
import sys
from contextlib import closing

import pytest
from hypothesis import settings

# With this optional format checker, importing jsonschema takes over a second.
sys.modules["rfc3987_syntax"] = None
pytest.register_assert_rewrite("support.harness")
from support import (  # noqa: E402
    sandboxes,
    warm_start,
)
from support.cluster import Cluster  # noqa: E402
from support.emulator import Colab  # noqa: E402
from support.emulator.servers import JupyterServer  # noqa: E402
from support.harness import Site, eventually  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Each worker takes a whole file at a time. These go first, so that none ends alone.
LONG_FILES = (
    *("test_colab_machines", "test_live_", "test_installing", "test_provider_contract"),
    *("test_histories", "test_packages", "test_gate_", "test_budgets", "test_colab_", "test_cache"),
    *("test_durability", "test_runs", "test_start", "test_jupyter_servers", "test_workspaces"),
    *("test_publishing", "test_serving", "test_bundles", "test_fault_campaign"),
)
# CI runs each of these tests on another runtime, control plane, installer or budget.
THOROUGH_VARIANTS = (
    "only_for_a_grace[max_cost: 12]",
    "the_layer_follows_a_move[pip]",
    "after_we_gave_up_is_released[public]",
    "a_404_proves_nothing[public]",
    "leaves_the_notebook_and_is_replaced[public]",
    "released_only_by_name[public]",
    "is_said_and_tried_again[public]",
    "the_account_on_a_cpu_machine[public]",
)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also what CI has no time for")
    parser.addoption("--cluster", help="an administrator's kubeconfig, for the tests with pods")
    parser.addoption("--cluster-image", help="a kernel image that its nodes can get")


def pytest_collection_modifyitems(config, items):
    def rank(item):
        ranks = (n for n, start in enumerate(LONG_FILES) if item.path.name.startswith(start))
        return next(ranks, len(LONG_FILES))

    def is_left_out(item):
        marks = {mark.name for mark in item.iter_markers()}
        if any(part in item.nodeid for part in THOROUGH_VARIANTS):
            marks.add("thorough")
        return any(mark in marks and not config.getoption(mark) for mark in ("cluster", "thorough"))

    config.hook.pytest_deselected(items=list(filter(is_left_out, items)))
    items[:] = sorted((item for item in items if not is_left_out(item)), key=rank)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("gpu"):
        report.outcome = "failed"
        report.longrepr = f"In CI, only GPU tests may skip: {report.longrepr}"
    return report


def _site(home, tmp_path):
    (tmp_path / "project").mkdir()
    return Site(home, tmp_path / "project")


def _stop_and_check_the_log(site):
    site.command("shutdown")
    log = site.home / "daemon.log"
    assert not log.exists() or "Traceback" not in log.read_text(), log.read_text()


@pytest.fixture(scope="session")
def shared_home(tmp_path_factory):
    top = tmp_path_factory.mktemp("shared")
    site = _site(top / "home", top)
    yield site.home
    _stop_and_check_the_log(site)


@pytest.fixture
def site(shared_home, tmp_path):
    """A new root on a daemon that other tests use too."""
    site = _site(shared_home, tmp_path)
    yield site
    if site.agents:
        site.close_workspaces()
    site.leave()


@pytest.fixture(scope="session")
def homes_by_kind(shared_home, tmp_path_factory):
    sites = {}

    def home_for(kind):
        if kind != "bubblewrap" and kind not in sites:
            top = tmp_path_factory.mktemp("kind")
            sites[kind] = sandboxes.configure(_site(top / "home", top), kind, top)
        return sites[kind].home if kind in sites else shared_home

    yield home_for
    for site in sites.values():
        _stop_and_check_the_log(site)


@pytest.fixture
def site_on(homes_by_kind, tmp_path):
    """Like `site`, for one of the kinds in sandboxes.py."""
    made = []

    def make(kind):
        made.append(sandboxes.configure(_site(homes_by_kind(kind), tmp_path), kind, tmp_path))
        return made[0]

    yield make
    for site in made:
        site.close_workspaces()
        site.leave()


@pytest.fixture
def own_site(tmp_path):
    """A daemon that the test may kill."""
    site = _site(tmp_path / "home", tmp_path)
    site.env.update(warm_start.variables())
    yield site
    site.leave()
    _stop_and_check_the_log(site)


@pytest.fixture
def agent(site):
    return site.agent()


@pytest.fixture
def colab(tmp_path):
    with Colab(tmp_path / "colab") as colab:
        yield colab


def _on_colab(site, colab, tmp_path):
    site.env.update(colab.env, HOME=str(tmp_path / "user"), CELLWRIGHT_COLAB_ACCOUNT="default")
    colab.sign_in(tmp_path / "user")
    yield site
    colab.mend()
    listing = json.loads(site.command("list", "--json").stdout)
    for item in listing:
        if item["root"] == str(site.root) and item["holds_machine"]:
            site.command("close", item["workspace"])
    site.assert_kept_secret(colab.secrets)
    assert set(colab.machines) <= set(colab.started_in_a_browser), "a machine was forgotten"


@pytest.fixture
def colab_site(colab, site, tmp_path):
    """Signed in with the official CLI. No test may leave a machine, or show a token."""
    yield from _on_colab(site, colab, tmp_path)


@pytest.fixture
def own_colab_site(colab, own_site, tmp_path):
    yield from _on_colab(own_site, colab, tmp_path)


@pytest.fixture(params=["tunnel", "public"])
def plane(request, colab):
    """The flags that choose each of Colab's two control planes."""
    return ["--colab-project", colab.project] if request.param == "public" else []


@pytest.fixture(scope="module")
def chromium():
    """Not for the session: while Playwright runs, no other test could call asyncio.run."""
    from support.browser import running_chromium

    with running_chromium() as running:
        yield running


@pytest.fixture
def browsers(chromium):
    from support.browser import Browsers

    with closing(Browsers(chromium)) as opened:
        yield opened


@pytest.fixture(scope="session")
def cluster(request, tmp_path_factory):
    named = map(request.config.getoption, ("cluster", "cluster_image"))
    with Cluster(*named, tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def _on_cluster(site, cluster):
    site.env.update(cluster.variables())
    yield site
    for item in json.loads(site.command("list", "--json").stdout):
        if item["root"] == str(site.root) and item["holds_machine"]:
            site.command("close", item["workspace"])
    site.assert_kept_secret([cluster.token])
    eventually(lambda: not cluster.pods())


@pytest.fixture
def cluster_site(cluster, site):
    """Its default runtime is a pod. No test may leave one, or show the token."""
    yield from _on_cluster(site, cluster)


@pytest.fixture
def own_cluster_site(cluster, own_site):
    yield from _on_cluster(own_site, cluster)


@pytest.fixture(scope="session")
def jupyter(tmp_path_factory):
    with JupyterServer(tmp_path_factory.mktemp("jupyter")) as server:
        yield server
