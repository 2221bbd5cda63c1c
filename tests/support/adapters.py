"""The same small agent behind each adapter. Each has our tools and `work`."""

import shlex
from pathlib import Path

from pydantic_ai import Agent

from tests.support import forks
from tests.support.tiny_loop import loop, work
from threadgoal import TurnResult
from threadgoal.agents.outside.acp import AcpAgent
from threadgoal.agents.outside.command import CommandAgent


def _program(name, *args):
    return shlex.join(map(str, [*forks.python(Path(__file__).with_name(name)), *args]))


def function_agent(model, workspace):
    async def agent(turn):
        async def run_work():
            return work(workspace)

        async def run_tool(name, args):
            called = turn.tool(name, args, run_work) if name == "work" else turn.call(name, args)
            return (await called).text

        async def charge(tokens):
            await turn.charge(tokens)
            await turn.require_room()

        messages = [{"role": "user", "content": turn.prompt}]
        return TurnResult(reply=await loop(model.url, messages, run_tool, charge))

    return agent


def pydantic_agent(model, workspace):
    agent = Agent(model.openai())
    agent.tool_plain(name="work")(lambda: work(workspace))
    return agent


def exec_agent(model, workspace):
    return CommandAgent(_program("tiny_loop.py", model.url), workspace)


def acp_agent(model, workspace, *, reports="running", allow_shell=False, sessions=None):
    (sessions := sessions or workspace / "sessions").mkdir(exist_ok=True)
    command = _program("acp_agent.py", model.url, sessions, reports)
    agent = AcpAgent(command, workspace, allow_shell=allow_shell)
    agent.tools_within = 0  # this one starts our MCP server only when it calls a tool
    return agent


ADAPTERS = [function_agent, pydantic_agent, exec_agent, acp_agent]
