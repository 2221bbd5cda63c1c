"""An agent set-up as the command line gives it: checked, saved, and turned into a plugin."""

import importlib
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

from pydantic import BaseModel

from ..checks import command_check
from ..errors import GoalError, Refused
from ..hooks import OnEvent
from ..plugin import GoalPlugin
from ..settings import Settings
from .amounts import NONE
from .inputs import read

_KINDS = ("model", "agent", "acp", "exec")


class Setup(BaseModel):
    """Saved on this machine, never in the thread: no signal may name what a worker runs."""

    model: str | None = None
    agent: str | None = None
    acp: str | None = None
    exec: str | None = None
    check: str | None = None
    check_timeout: float | None = None
    judge: str | None = None
    workspace: Path | None = None
    allow_shell: bool = False
    mcp_config: Path | None = None
    instructions: Path | None = None
    stream: bool = False
    fresh_context: bool = False
    context_window: float | None = None
    request_timeout: float | None = None
    folder: Path
    """Where `agent` is imported from."""

    @classmethod
    def of(cls, args: SimpleNamespace, saved: Self | None = None) -> Self:
        """What was given, over what was saved."""
        options = ((name, getattr(args, name, None)) for name in cls.model_fields)
        given = {name: value for name, value in options if value not in (None, False)}
        kept = saved.model_dump() if saved else {"folder": Path.cwd()}
        if given.keys() & _KINDS:
            kept |= dict.fromkeys(_KINDS) | {"folder": Path.cwd()}
        setup = cls.model_validate(kept | given)
        if blank := [name for name, value in given.items() if str(value).strip() == ""]:
            raise Refused("invalid", f"--{blank[0]} is blank.")
        if sum(bool(getattr(setup, kind)) for kind in _KINDS) != 1:
            raise Refused(
                "invalid",
                "Choose the agent with one of --model, --agent, --acp and --exec, "
                "as in --model openai:gpt-6.2-sol.",
            )
        for flag, file in {
            "mcp-config": setup.mcp_config,
            "instructions": setup.instructions,
        }.items():
            if file and not setup.model:
                raise Refused(
                    "invalid", f"--{flag} is for the built-in agent: use it with --model."
                )
        for flag, time in {"check": setup.check_timeout, "request": setup.request_timeout}.items():
            if time in (0, NONE):
                raise Refused(
                    "invalid", f"--{flag}-timeout must be a time above zero, such as 30m."
                )
        if setup.context_window and not 1000 <= setup.context_window < NONE:
            raise Refused(
                "invalid", "--context-window is in tokens, and at least 1,000, as in 16k."
            )
        return setup

    def plugin(self, on_event: OnEvent | None = None) -> GoalPlugin:
        if not self.workspace and (self.allow_shell or self.acp or self.exec):
            raise Refused("invalid", "Commands need a folder to run in. Add --workspace.")
        if self.workspace and not self.workspace.is_dir():
            raise Refused("invalid", f"The workspace {self.workspace} is gone. Add --workspace.")
        return GoalPlugin(
            self._agent(),
            check=command_check(self.check, self.workspace) if self.check else None,
            judge=_model(self.judge) if self.judge else None,
            on_event=on_event,
            settings=Settings(
                **self.model_dump(include=set(Settings.model_fields), exclude_none=True)
            ),
        )

    def _agent(self) -> Any:
        if self.acp and self.workspace:
            from ..agents.acp import AcpAgent

            return AcpAgent(self.acp, self.workspace, allow_shell=self.allow_shell)
        if self.exec and self.workspace:
            from ..agents.command import CommandAgent

            return CommandAgent(self.exec, self.workspace)
        if self.agent:
            return _imported(self.agent, self.folder)
        from ..agents.builtin import builtin_agent

        model = _model(self.model or "")
        instructions = read(self.instructions) if self.instructions else ""
        try:
            return builtin_agent(
                model,
                self.workspace,
                allow_shell=self.allow_shell,
                mcp_config=self.mcp_config,
                instructions=instructions,
                stream=self.stream,
            )
        except ValueError as error:
            raise GoalError(f"{self.mcp_config} is not an mcpServers file: {error}") from None


def _model(name: str) -> Any:
    importlib.import_module("..agents", __package__)  # silences the library's banner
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
