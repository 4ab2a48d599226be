"""The plugin behind `--every-tool`: a run fails unless it has used each offered tool."""

import pytest

from cellwright.mcp.server import TOOLSETS
from support.harness import TOOLS_USED


class EveryTool:
    def __init__(self):
        self._unused = {tool.name for tools in TOOLSETS.values() for tool in tools}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item):
        """A report's properties reach the main process, where its variables would not."""
        item.user_properties += [("tool", name) for name in TOOLS_USED]
        TOOLS_USED.clear()

    def pytest_runtest_logreport(self, report):
        self._unused -= {value for key, value in report.user_properties if key == "tool"}

    def pytest_sessionfinish(self, session):
        if self._unused and not hasattr(session.config, "workerinput"):
            session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        if self._unused:
            names = ", ".join(sorted(self._unused))
            terminalreporter.line(f"FAILED: no test used {names}. Mark one as `quick`.", red=True)
