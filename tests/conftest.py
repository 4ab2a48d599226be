import os

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("harness")
from harness import Site  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
        tidier = site.agent()
        for manifest in tidier.ok("list_workspaces").meta["workspaces"]:
            tidier.call("close_workspace", workspace=manifest["workspace"])
    site.leave()


@pytest.fixture
def own_site(tmp_path):
    """A daemon that the test may kill."""
    site = _site(tmp_path / "home", tmp_path)
    yield site
    site.leave()
    _stop_and_check_the_log(site)


@pytest.fixture
def agent(site):
    return site.agent()
