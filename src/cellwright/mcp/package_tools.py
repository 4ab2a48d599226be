"""The tool that installs packages."""

from cellwright.mcp.calls import ToolSpec

TOOLS: list[ToolSpec] = []
