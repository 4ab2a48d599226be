"""The MCP front end: tools and resources."""
