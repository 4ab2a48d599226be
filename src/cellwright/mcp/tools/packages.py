"""The tool that installs packages."""

from typing import Annotated

from pydantic import Field

from cellwright.core.actions.packages import check_install, start_install
from cellwright.mcp.arguments import Changing, Listed, Slow
from cellwright.mcp.calls import Call, ToolSpec
from cellwright.replies.reply import Reply


class InstallPackages(Changing, Slow):
    packages: Annotated[list[str], Listed] = Field(description="Like seaborn or scipy>=1.12")


async def install_packages(call: Call, given: InstallPackages) -> Reply:
    """Install wheels for this workspace, and pin them in a cell. `%pip install` does the same."""
    requirements = check_install(call.core, call.caller, given.packages)
    workspace = await call.use(given.workspace, create=True)
    run = await start_install(call.caller, workspace, requirements)
    return await call.report(run, given.wait)


TOOLS = [ToolSpec(install_packages, "changes", needs=("package.install",))]
