"""The tool that installs packages."""

from typing import Annotated

from pydantic import Field

from cellwright.core.actions.packages import start_install
from cellwright.mcp.arguments import Changing, Listed, Slow
from cellwright.mcp.calls import Call, ToolSpec
from cellwright.policy.requirements import parse_requirements
from cellwright.replies.reply import Reply


class Install(Changing, Slow):
    packages: Annotated[list[str], Listed] = Field(description="Like seaborn or scipy>=1.12")


async def install_packages(call: Call, given: Install) -> Reply:
    """Install wheels for this workspace, and pin them in a cell. `%pip install` does the same."""
    call.core.permissions.require_granted(call.caller, "package.install")
    requirements = parse_requirements(given.packages)
    workspace = await call.use(given.workspace, create=True)
    run = start_install(call.caller, workspace, requirements)
    return await call.report(run, given.wait)


TOOLS = [ToolSpec(install_packages, "changes", needs=("package.install",))]
