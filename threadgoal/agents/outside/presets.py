"""The coding agents that `--acp` knows by name, each set up so that the policy holds."""

import json
import shlex
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...errors import GoalError


@dataclass(frozen=True)
class Launch:
    """How an ACP agent is started, and its session opened."""

    command: str
    package: str = ""
    """What npm installs it from."""
    env: dict[str, str] = field(default_factory=dict)
    confined_env: dict[str, str] = field(default_factory=dict)
    """What is laid over `env` in the sandbox."""
    meta: dict[str, Any] = field(default_factory=dict)
    """The agent's own options for a session."""
    mode: str = ""
    """The session's mode in which it asks."""
    reads_by_shell: bool = False
    """It reads files with commands that it does not ask about, in a read-only sandbox."""


def _claude(allow_shell: bool) -> Launch:
    """Claude Code would start in a mode that never asks, and in any mode runs `ls` unasked."""
    options: dict[str, Any] = {"settings": {"permissions": {"ask": ["Read", "Edit", "Write"]}}}
    if not allow_shell:
        options["disallowedTools"] = ["Bash", "Monitor", "WebFetch", "WebSearch"]
    return Launch(
        "claude-agent-acp",
        "@agentclientprotocol/claude-agent-acp",
        meta={"claudeCode": {"options": options}},
        mode="default",
    )


def _codex(allow_shell: bool) -> Launch:
    """Codex has no tool for reading but its shell. In read-only mode it asks before each edit."""
    return Launch(
        "codex-acp",
        "@agentclientprotocol/codex-acp",
        env={"INITIAL_AGENT_MODE": "workspace-write" if allow_shell else "read-only"},
        # Its own sandbox would keep commands from the network, and from the caches in ours.
        confined_env={"INITIAL_AGENT_MODE": "agent-full-access"} if allow_shell else {},
        reads_by_shell=not allow_shell,
    )


def _gemini(allow_shell: bool) -> Launch:
    """Gemini CLI starts no MCP server, and so lacks our tools, in a folder that is not trusted."""
    command = ["gemini", "--acp", "--approval-mode", "default"]
    if not allow_shell:  # with --policy, it would take the place of the user's own
        command += ["--admin-policy", str(Path(__file__).with_name("gemini-no-shell.toml"))]
    env = {"GEMINI_CLI_TRUST_WORKSPACE": "true"}  # --skip-trust comes too late for its .env file
    return Launch(shlex.join(command), "@google/gemini-cli", env=env)


def _opencode(allow_shell: bool) -> Launch:
    """OpenCode asks about nothing by default. A tool that is denied is not shown to its model."""
    permission = {"edit": "ask", "read": "ask"}
    if not allow_shell:
        permission |= dict.fromkeys(["bash", "webfetch", "websearch"], "deny")
    env = {"OPENCODE_PERMISSION": json.dumps(permission)}
    return Launch("opencode acp", "opencode-ai", env=env)


PRESETS: dict[str, Callable[[bool], Launch]] = {
    "claude": _claude,
    "codex": _codex,
    "gemini": _gemini,
    "opencode": _opencode,
}


def resolve(command: str, *, allow_shell: bool) -> Launch:
    """A preset, if `command` is the name of one. Anything else is run as it is."""
    if not (name := command.strip().lower()):
        raise GoalError(f"The agent's command is blank. Give one, or one of {', '.join(PRESETS)}.")
    if name not in PRESETS:
        return Launch(command)
    launch = PRESETS[name](allow_shell)
    if not shutil.which(program := launch.command.split()[0]):
        raise GoalError(
            f"--acp {name} needs the program {program}, which is not on PATH. "
            f"Install it with: npm install -g {launch.package}"
        )
    return launch
