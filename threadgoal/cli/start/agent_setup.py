"""An agent set-up as the command line gives it: checked, saved, and turned into a plugin."""

import importlib
import os
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...errors import GoalError, Refused
from ...hooks import OnEvent
from ...plugin import GoalPlugin
from ...settings import Settings
from ...workspace.check import command_check
from ..inputs import read
from ..options import AgentOptions

_KINDS = ("model", "agent", "acp", "exec")


@dataclass
class AgentSetup(AgentOptions):
    """The options in force. They are saved on this machine, as no signal may name what runs."""

    folder: Path = field(default_factory=Path.cwd)
    """Where `agent` is imported from."""

    @staticmethod
    def of(options: AgentOptions, saved: "AgentSetup | None" = None) -> "AgentSetup":
        """What was given, over what was saved."""
        given = {name: value for name, value in vars(options).items() if value is not None}
        if blank := [name for name, value in given.items() if str(value).strip() == ""]:
            raise Refused("invalid", f"--{blank[0]} is blank.")
        if given.keys() & _KINDS:
            given = dict.fromkeys(_KINDS) | {"folder": Path.cwd()} | given
        setup = replace(saved or AgentSetup(), **given)
        if sum(bool(getattr(setup, kind)) for kind in _KINDS) != 1:
            raise Refused(
                "invalid",
                "Choose the agent with one of --model, --agent, --acp and --exec, "
                "as in --model openai:gpt-6.2-sol.",
            )
        if (setup.mcp_config or setup.instructions) and not setup.model:
            raise Refused("invalid", "--mcp-config and --instructions need the built-in --model.")
        return setup

    def plugin(self, on_event: OnEvent | None = None) -> GoalPlugin:
        if not self.workspace and (self.allow_shell or self.acp or self.exec):
            raise Refused("invalid", "Commands need a folder to run in. Add --workspace.")
        if self.workspace and not self.workspace.is_dir():
            raise Refused("invalid", f"The workspace {self.workspace} is gone. Add --workspace.")
        limits = ((name, getattr(self, name, None)) for name in Settings.model_fields)
        return GoalPlugin(
            self._agent(),
            check=command_check(self.check, self.workspace) if self.check else None,
            judge=_model(self.judge) if self.judge else None,
            on_event=on_event,
            settings=Settings(**{name: value for name, value in limits if value is not None}),
        )

    def _agent(self) -> Any:
        if self.acp and self.workspace:
            from ...agents.outside.acp import AcpAgent

            return AcpAgent(self.acp, self.workspace, allow_shell=bool(self.allow_shell))
        if self.exec and self.workspace:
            from ...agents.outside.command import CommandAgent

            return CommandAgent(self.exec, self.workspace)
        if self.agent:
            return _imported(self.agent, self.folder)
        from ...agents.pydantic.builtin import builtin_agent

        model = _model(self.model or "")
        instructions = read(self.instructions) if self.instructions else ""
        try:
            return builtin_agent(
                model,
                self.workspace,
                allow_shell=bool(self.allow_shell),
                mcp_config=self.mcp_config,
                instructions=instructions,
                stream=bool(self.stream),
            )
        except ValueError as error:
            raise GoalError(f"{self.mcp_config} is not an mcpServers file: {error}") from None


def _model(name: str) -> Any:
    from pydantic_ai.models import infer_model

    try:
        return infer_model(name)
    except Exception as error:  # each provider has its own for a missing key
        raise GoalError(f"Cannot use the model {name!r}: {error}") from None


def _imported(path: str, folder: Path) -> Any:
    module, _, attribute = path.partition(":")
    if not (module and attribute):
        raise Refused("invalid", f"--agent takes module:attribute, as in app:agent, not {path!r}.")
    sys.path.insert(0, os.fspath(folder))
    try:
        agent = getattr(importlib.import_module(module.removesuffix(".py")), attribute)
    except Exception as error:
        raise GoalError(f"Cannot import {path}: {type(error).__name__}: {error}") from None
    if not (callable(agent) or hasattr(agent, "iter")):
        raise GoalError(f"{path} is neither an async function nor a Pydantic AI agent.")
    return agent
