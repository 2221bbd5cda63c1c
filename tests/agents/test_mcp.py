"""`threadgoal mcp`, through the official MCP client."""

import json
import os
from contextlib import asynccontextmanager

import pytest
from mcp import Client, StdioServerParameters

from tests.support import forks
from tests.support.harness import THREADGOAL, cli
from threadgoal.rules.tools import offered

pytestmark = pytest.mark.usefixtures("server")


class Tools:
    def __init__(self, client):
        self.client = client

    async def ok(self, name, **args):
        return await self._call(name, args, failed=False)

    async def refused(self, name, **args):
        return await self._call(name, args, failed=True)

    async def _call(self, name, args, failed):
        result = await self.client.call_tool(name, args)
        assert result.is_error == failed, result.content
        return result.content[0].text


@asynccontextmanager
async def mcp(thread, *options, cwd=None):
    program, *args = [*forks.python(THREADGOAL), "mcp", "--thread", thread.id, *options]
    command = StdioServerParameters(command=program, args=args, env={**os.environ}, cwd=cwd)
    async with Client(command) as client:
        yield Tools(client)


@pytest.mark.unforked
async def test_an_agent_keeps_a_goal_and_todos_with_nothing_else_running(thread, tmp_path):
    async with mcp(thread) as tools:
        listed = (await tools.client.list_tools()).tools
        assert {t.name: (t.description, t.input_schema) for t in listed} == {
            name: (tool.description(), tool.parameters()) for name, tool in offered(False).items()
        }
        assert await tools.ok("goal_get") == "There is no goal."
        await tools.ok("goal_set", objective="Write the notes")
        await tools.ok("todo", todos=json.dumps([{"title": "Draft", "status": "doing"}]))
        two = [{"content": content, "status": "in_progress"} for content in "ab"]
        assert "only one item" in await tools.refused("todo", todos=two)
        assert "'Draft'" in await tools.refused("goal_complete", evidence="Trust me.")

    async with mcp(thread, "--check", "ls notes.md", "--host-tools", cwd=tmp_path) as tools:
        assert "Write the notes" in await tools.ok("goal_get")
        assert await tools.ok("todo") == "- [~] Draft"
        assert "paused" in await tools.ok("goal_pause")
        await tools.ok("goal_resume")
        await tools.ok("todo", todos=[{"content": "Draft", "status": "completed"}])
        assert "No such file" in await tools.refused("goal_complete", evidence="Trust me.")
        (tmp_path / "notes.md").touch()
        assert await tools.ok("goal_complete", evidence="Written.") == "The goal is complete."
        goal = await thread.goal()
    assert (goal.status, goal.verified_by, goal.drive) == ("complete", "check", "external")


async def test_it_reaches_no_other_thread_and_lifts_no_limit(thread, goals, serve):
    other = goals.thread(f"{thread.id}-other")
    async with serve(), mcp(thread) as tools:
        untouched = await other.set_goal("Keep the secret", drive="external")
        goal = await thread.set_goal("Ship it", token_budget=10, drive="external", replaceable=True)
        await thread.account_usage(goal.goal_id, tokens=10)
        spent = await thread.goal()

        assert "secret" not in await tools.refused("goal_get", thread_id=other.id)
        await tools.refused("todo", todos=["Leak"], thread=other.id)
        await tools.refused("goal_set", objective="Ship it", token_budget=10**6)
        await tools.refused("goal_set", objective="Something fresh")
        assert "budget_limited" in await tools.ok("goal_set", objective="Ship it")
        for name in ("amend", "resume", "goal_resume", "goal_clear"):
            assert "no tool" in await tools.refused(name)

        assert await thread.goal() == spent and spent.status == "budget_limited"
        assert (await other.goal(), (await other.todos()).items) == (untouched, [])


async def test_it_leaves_another_queues_claim_to_that_queues_worker(thread, serve):
    async with serve():
        await thread.set_goal("Ship it", drive="external")
    async with mcp(thread) as tools:
        assert "Claim recorded" in await tools.ok("goal_complete", evidence="Trust me.")
        assert (await thread.goal()).status == "active"
    ran = await cli("mcp", "--thread", thread.id, "--check", "true")
    assert ran.code == 1 and "Leave out --check" in ran.err
    async with serve(check="true"):
        assert (await thread.wait()).verified_by == "check"


async def test_its_check_runs_in_the_sandbox(sandbox, thread, tmp_path):
    (work := tmp_path / "work").mkdir()
    check = ("--check", "touch ../outside && test -e done", "--sandbox")
    async with mcp(thread, *check, cwd=work) as tools:
        await tools.ok("goal_set", objective="Finish")
        (work / "done").touch()
        assert await tools.ok("goal_complete", evidence="Done.") == "The goal is complete."
    assert not (tmp_path / "outside").exists()
