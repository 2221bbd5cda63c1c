"""An agent set-up as the command line gives it: checked, and turned into a plugin."""

import importlib
import math
import os
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import typer

from ...errors import GoalError, Refused
from ...kinds import Kind
from ...local import programs
from ...settings import Settings
from ...workspace.check import CommandCheck, command_check
from ...workspace.protected_files import named_by
from ...workspace.sandbox import NoSandbox, Sandbox
from ...workspace.workspace import Workspace
from ..inputs import read
from ..options import AgentOptions, ProjectsCheck
from .notices import Notices, services

_KINDS = ("model", "agent", "acp", "exec")
_SCORES = ("minimize", "maximize")


@dataclass
class AgentSetup(AgentOptions):
    """The options in force."""

    folder: Path = field(default_factory=Path.cwd)
    """Where `agent` is imported from."""
    is_projects_check: bool = False

    @property
    def score(self) -> str | None:
        return self.minimize or self.maximize

    def overlaid(self, options: AgentOptions) -> Self:
        """These options, with those that were given in their serving."""
        given = {name: value for name, value in vars(options).items() if value not in (None, [])}
        if blank := [name for name, value in given.items() if str(value).strip() == ""]:
            raise Refused("invalid", f"--{blank[0]} is blank.")
        if given.keys() & _KINDS:
            given = dict.fromkeys(_KINDS) | {"folder": Path.cwd()} | given
        if given.keys() & _SCORES:
            given = dict.fromkeys(_SCORES) | given
        if "check" in given:
            given["is_projects_check"] = isinstance(options.check, ProjectsCheck)
        setup = replace(self, **given)
        if setup.is_projects_check and setup.sandbox is False:
            cause = (
                "The sandbox is off, so the check from the project's threadgoal.toml is not run."
            )
            raise Refused("not_allowed", f"{cause} Give it with --check.")
        if setup.minimize and setup.maximize:
            raise Refused("invalid", "Give --minimize or --maximize, not both.")
        if setup.target is not None and not (setup.score and math.isfinite(setup.target)):
            raise Refused("invalid", "--target takes a number, for --minimize or --maximize.")
        if sum(bool(getattr(setup, kind)) for kind in _KINDS) != 1:
            raise Refused(
                "invalid",
                "Choose the agent with one of --model, --agent, --acp and --exec, "
                "as in --model openai:gpt-6.2-sol.",
            )
        if unknown := [name for name in setup.env or () if name not in os.environ]:
            raise Refused(
                "invalid",
                f"--env takes a variable's name, and {unknown[0].partition('=')[0]} is not set.",
            )
        if (setup.mcp_config or setup.instructions) and not setup.model:
            raise Refused("invalid", "--mcp-config and --instructions need the built-in --model.")
        if setup.notify:
            services(setup.notify)
        return setup

    async def require_sandbox(self) -> None:
        """Where there is none, ask at a terminal, and otherwise refuse."""
        if not (sandbox := self._sandbox()):
            return
        programs.distrust((self.workspace or Path.cwd()).resolve())
        if not self.agent:
            programs.import_nothing_from_workspaces()
        try:
            await sandbox.require(
                self.workspace or Path.cwd(), internet=bool(self.acp or self.exec)
            )
        except NoSandbox as missing:
            if self.sandbox or not (
                sys.stdin.isatty() and typer.confirm(f"{missing}\nDo that now?")
            ):
                raise
            self.sandbox = False

    def _sandbox(self) -> Sandbox | None:
        runs_code = self.acp or self.exec or (self.allow_shell and self.model)
        needed = self.check or self.score or runs_code
        if not needed or self.sandbox is False:
            return None
        scripts = named_by(self.on_stop or "", self.folder.resolve(), objective="")
        fixed = [path for name in scripts if (path := self.folder.resolve() / name).is_file()]
        return Sandbox(bool(self.allow_network), self.env or (), self.allow_path or (), fixed)

    def command_check(self, workspace: Workspace | None) -> CommandCheck | None:
        if not (command := self.check or self.score):
            return None
        return command_check(
            command,
            workspace or Path.cwd(),
            sandbox=self._sandbox(),
            protect=self.protect or (),
            allow_test_changes=bool(self.allow_test_changes),
            score=self.score,
        )

    def notices(self, *, outlives_stops: bool) -> Notices:
        return Notices(self.notify, self.on_stop, self.folder, outlives_stops)

    def kind(self, workspace: Workspace | None = None) -> Kind:
        """`workspace` is a goal's worktree."""
        if not self.workspace and (self.allow_shell or self.acp or self.exec):
            raise Refused("invalid", "Commands need a folder to run in. Add --workspace.")
        if self.workspace and not (workspace or self.workspace.is_dir()):
            raise Refused("invalid", f"The workspace {self.workspace} is gone. Add --workspace.")
        if self.workspace and not workspace:
            workspace = Workspace.of(self.workspace)
        limits = {name: getattr(self, name, None) for name in Settings.model_fields}
        limits["review"] = self.review is not False
        limits["optimize"] = next((name for name in _SCORES if getattr(self, name)), None)
        return Kind(
            self._agent(workspace),
            check=self.command_check(workspace),
            workspace=workspace,
            judge=_model(self.judge) if self.judge else None,
            settings=Settings(
                **{name: value for name, value in limits.items() if value is not None}
            ),
        )

    def _agent(self, workspace: Workspace | None) -> Any:
        if self.acp and workspace:
            from ...agents.outside.acp import AcpAgent

            return AcpAgent(
                self.acp, workspace, allow_shell=bool(self.allow_shell), sandbox=self._sandbox()
            )
        if self.exec and workspace:
            from ...agents.outside.command import CommandAgent

            return CommandAgent(self.exec, workspace, self._sandbox())
        if self.agent:
            return _imported(self.agent, self.folder)
        from ...agents.pydantic.builtin import builtin_agent

        model = _model(self.model or "")
        instructions = read(self.instructions) if self.instructions else ""
        try:
            return builtin_agent(
                model,
                workspace,
                allow_shell=bool(self.allow_shell),
                sandbox=self._sandbox(),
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
