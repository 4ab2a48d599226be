"""The tool that runs the gate and publishes a bundle."""

from typing import Annotated

from pydantic import Field

from cellwright.core.actions import publishing
from cellwright.mcp.arguments import Changing, Listed, Seconds, Slow
from cellwright.mcp.calls import Call, ToolSpec
from cellwright.replies.reply import Reply


class PublishNotebook(Changing, Slow):
    outputs: Annotated[list[str], Listed] | None = Field(
        None, description="Default: all files that cells write"
    )
    timeout: Seconds | None = None
    expected_revision: int | None = None


async def publish_notebook(call: Call, given: PublishNotebook) -> Reply:
    """Rerun the notebook in a clean room. If the results match, write a bundle with a report;
    if not, say which cell to fix."""
    workspace = await call.use(given.workspace)
    run = await publishing.publish(
        call.core, call.caller, workspace, given.outputs, given.timeout, given.expected_revision
    )
    return await call.report(run, given.wait)


TOOLS = [ToolSpec(publish_notebook, "adds", needs=("artifact.export",))]
