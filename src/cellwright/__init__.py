"""An MCP server that gives an AI agent a durable notebook to work in."""

__version__ = "0.1.0"
