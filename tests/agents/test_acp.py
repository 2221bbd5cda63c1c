"""What is particular to ACP, against a scripted agent."""

import shutil
import threading
import time

import pytest

from tests.support.adapters import acp_agent
from tests.support.harness import alive, state_when, until
from tests.support.model_server import Say, call
from threadgoal import GoalError
from threadgoal.agents.outside.acp import AcpAgent
from threadgoal.agents.outside.acp_policy import Call, Policy
from threadgoal.workspace.folders import SECRET_FILES
from threadgoal.workspace.workspace import Workspace


@pytest.mark.slow
async def test_the_session_outlives_the_worker_and_is_replaced_if_lost(
    thread, serve, scripted, tmp_path
):
    model = scripted("Noted.")
    async with serve(acp_agent(model, tmp_path)):
        await thread.say("The word is heron.")
    async with serve(acp_agent(model, tmp_path)):
        (tmp_path / "sessions" / "busy").touch()  # a passing error is no reason to start anew
        await thread.say("Which word?")
        shutil.rmtree(tmp_path / "sessions")
        (tmp_path / "sessions").mkdir()
        assert await thread.say("And now?") == "Noted."
        state = await thread.state()
    assert ["heron" in request.text for request in model.requests] == [True, True, False]
    assert not state.turns[1].tools  # what the agent replays on loading is not new work
    assert state.lifetime.tokens == model.bill
    assert state.lifetime.cost == pytest.approx(model.bill * 1e-5)


async def test_totals_that_begin_afresh_in_each_process_are_charged_whole(
    thread, serve, scripted, tmp_path
):
    model = scripted("Noted.")
    async with serve(acp_agent(model, tmp_path, reports="afresh")):
        await thread.say("One.")
        await thread.say("Two.")
        assert (await thread.state()).lifetime.cost == pytest.approx(model.bill * 1e-5)


async def test_nothing_is_permitted_after_a_pause(thread, serve, scripted, tmp_path):
    model = scripted(call("ask_when_cancelled", kind="edit", locations=[{"path": "notes.md"}]))
    async with serve(acp_agent(model, tmp_path)):
        await thread.set_goal("Ship it")
        await until((tmp_path / "waiting").exists)
        await thread.pause()
        await state_when(thread, lambda s: not s.turn)
    assert (tmp_path / "answer").read_text() == "cancelled"


async def test_a_plan_becomes_the_todos(thread, serve, scripted, tmp_path):
    model = scripted(call("plan", Tag="completed", Build="in_progress", Post="in_progress"), "Ok.")
    async with serve(acp_agent(model, tmp_path)):
        await thread.set_goal("Ship it", max_turns=1)
        await thread.wait()
        state = await thread.state()
    assert state.todos.markdown == "- [x] Tag\n- [~] Build\n- [ ] Post"
    assert state.turns[0].made_progress


async def test_a_plan_never_overwrites_an_edit_it_has_not_seen(thread, serve, scripted, tmp_path):
    edited = threading.Event()
    plans = call("plan", Tag="in_progress"), call("plan", Tag="completed")
    model = scripted(lambda request: edited.wait(30) and plans[0], plans[1], "Ok.")
    async with serve(acp_agent(model, tmp_path)):
        await thread.set_goal("Ship it", max_turns=1)
        await until(lambda: model.requests)
        await thread.set_todos(["Sign it"])
        edited.set()
        await thread.wait()
        assert (await thread.todos()).markdown == "- [ ] Sign it"


@pytest.mark.unforked
async def test_a_pause_ends_the_process_tree_and_still_hears_the_usage(
    thread, serve, scripted, tmp_path
):
    model = scripted(call("spawn"), Say("Slow.", delay=60))
    async with serve(acp_agent(model, tmp_path, reports="final")):
        await thread.set_goal("Ship it")
        await until(lambda: len(model.requests) == 2)
        await thread.pause()
        paused = time.monotonic()
        await until(lambda: not alive(int(model.requests[1].tail)))
        assert time.monotonic() - paused < 1.5
        goal = (await state_when(thread, lambda s: not s.turn)).goal
    assert goal.tokens_used == model.requests[0].billed


@pytest.mark.parametrize(("budget", "usage"), [("token", False), ("cost", True)])
async def test_a_budget_that_is_not_measured_halts(
    thread, serve, scripted, tmp_path, budget, usage
):
    model = scripted(Say("Working.", usage=usage))
    async with serve(acp_agent(model, tmp_path, reports="final")):
        await thread.set_goal("Ship it", **{f"{budget}_budget": 100_000})
        goal = await thread.wait()
    assert goal.phase == "error" and f"no {budget} usage" in goal.halt.detail
    assert (len(model.requests), goal.tokens_used) == (1, model.bill * usage)


async def test_permission_is_for_once_and_a_command_without_it_halts(
    thread, serve, scripted, tmp_path
):
    edit = call("ask", kind="edit", locations=[{"path": "notes.md"}])
    unasked = call("unasked", kind="execute", title="make deploy")
    model = scripted(edit, call("ask", kind="execute"), unasked, Say("Slow.", delay=60))
    async with serve(acp_agent(model, tmp_path)):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    assert [request.tail for request in model.requests[1:3]] == ["allow_once", "reject_once"]
    assert goal.phase == "error" and "make deploy" in goal.halt.detail
    assert "no --allow-shell" in (await thread.messages(kinds=["result"]))[0].text


@pytest.mark.in_memory
async def test_a_command_that_comes_again_is_progress_only_if_the_files_changed(
    thread, serve, scripted, tmp_path
):
    edits, idles = call("run", edits=True), call("run", edits=False)
    model = scripted(edits, "Ok.", edits, "Ok.", idles, "Ok.")
    (workspace := tmp_path / "workspace").mkdir()
    async with serve(acp_agent(model, workspace, allow_shell=True, sessions=tmp_path / "sessions")):
        await thread.set_goal("Ship it")
        await thread.wait()
        turns = (await thread.state()).turns
    assert [turn.made_progress for turn in turns] == [True, True, False]


@pytest.mark.in_memory
async def test_a_command_that_is_no_agent_halts_with_what_it_said(thread, serve, tmp_path):
    async with serve(AcpAgent("echo Unknown option >&2", tmp_path, allow_shell=False)):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    assert goal.phase == "error" and goal.halt.detail.endswith("ACP agent. Unknown option")


def at(kind, *paths):
    return {"kind": kind, "locations": [{"path": path} for path in paths]}


ALWAYS, WITH_SHELL, NEVER = (True, True), (False, True), (False, False)
POLICY = [
    (at("edit", "src/new.py"), ALWAYS),
    (at("read", ".git/HEAD"), ALWAYS),
    ({"kind": "other", "title": "threadgoal_todo"}, ALWAYS),
    ({"kind": "other", "tool_call_id": "mcp_threadgoal_todo__1"}, ALWAYS),
    ({"kind": "other", "name": "mcp__threadgoal__todo", "title": "threadgoal: todo"}, ALWAYS),
    ({"kind": "execute", "title": "make"}, WITH_SHELL),
    ({"kind": "execute", "title": "threadgoal_todo"}, WITH_SHELL),
    ({"kind": "fetch"}, WITH_SHELL),
    ({"kind": "other", "title": "threadgoal_todo", "raw_input": {"command": "make"}}, NEVER),
    ({"kind": "other", "title": "mail_send"}, NEVER),
    ({"kind": "switch_mode"}, NEVER),
    ({"kind": "edit"}, NEVER),
    (at("move", "a", "../a"), NEVER),
    (at("read", "link/a"), NEVER),
    (at("read", "~/a"), NEVER),
    ({**at("edit", "a"), "raw_input": {"filePath": "../a"}}, NEVER),
    (at("edit", ".git/hooks/pre-commit"), NEVER),
    (at("edit", "data/journal"), NEVER),
    *((at("read", f"app/{name.replace('*', 'prod')}"), NEVER) for name in SECRET_FILES),
    (at("edit", ".env.example"), ALWAYS),
]


@pytest.mark.parametrize(("fields", "allowed"), POLICY)
def test_the_policy(fields, allowed, tmp_path, monkeypatch):
    monkeypatch.setenv("THREADGOAL_HOME", str(tmp_path / "data"))
    (tmp_path / "link").symlink_to(tmp_path.parent)
    wanted = Call(**{"tool_call_id": "1", **fields})
    assert (
        tuple(not Policy(Workspace(tmp_path), shell).refusal(wanted) for shell in (False, True))
        == allowed
    )


@pytest.mark.parametrize(("name", "package"), [("claude", "claude-agent-acp"), (" Codex", "codex")])
def test_a_preset_whose_program_is_missing_says_how_to_install_it(
    name, package, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(GoalError, match=f"npm install -g @agentclientprotocol/{package}"):
        AcpAgent(name, tmp_path, allow_shell=False)
