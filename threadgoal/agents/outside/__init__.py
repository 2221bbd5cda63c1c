"""Agents that are other programs: ACP agents, shell commands and MCP clients."""
