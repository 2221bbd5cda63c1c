import asyncio
import itertools
import json
import sys

import pytest
from pydantic import BaseModel
from pydantic_ai import Agent, ModelRetry, RunContext, Tool
from pydantic_ai.exceptions import ApprovalRequired
from pydantic_ai.messages import ModelRequest, ModelResponse, TextPart, UserPromptPart

from tests.support.agents import DONE, working
from tests.support.harness import alive, state_when, until
from tests.support.model_server import Fail, Say, call
from threadgoal import Settings
from threadgoal.agents.pydantic import Setup
from threadgoal.agents.pydantic.builtin import builtin_agent


async def test_the_conversation_only_grows_at_its_tail_also_on_a_new_worker(
    thread, serve, scripted
):
    model = scripted(call("work"), "One.", call("work"), "Two.")
    for message in ("first", "second"):
        agent = working(model.openai(), instructions="Be brief.", system_prompt="You ship.")
        async with serve(agent):
            await thread.say(message)
    sent = [request.body["messages"] for request in model.requests]
    assert all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(sent))
    assert model.requests[-1].text.count("You ship.") == 1


async def test_tool_output_is_journaled_once_and_comes_back_as_the_model_read_it(
    thread, serve, scripted
):
    outputs = {"text": "heron " * 99, "long": "crane\n" * 20_000, "data": {"bird": "stork"}, "": ""}

    async def read(file: str):
        return outputs[file]

    reads = [Say(calls=[("read", {"file": file}) for file in outputs]), call("read", file="egret")]
    model = scripted(*reads, "One.", "Two.")
    for message in ("first", "second"):
        async with serve(Agent(model.openai(), tools=[read])):
            await thread.say(message)
    *_, live, reopened = (request.body["messages"] for request in model.requests)
    assert reopened[: len(live)] == live and "KeyError" in model.requests[-1].text
    entries = await thread.messages(kinds=())
    for once in (outputs["text"], "KeyError"):
        assert [entry.kind for entry in entries if once in entry.text + entry.data] == ["result"]


async def test_a_message_reaches_the_model_at_its_next_step_once(thread, serve, scripted):
    inside, go = asyncio.Event(), asyncio.Event()

    async def work() -> str:
        inside.set()
        await go.wait()
        return "worked"

    model = scripted(call("work"), "Skipping them.", DONE, "Done.")
    async with serve(Agent(model.openai(), tools=[work])):
        await thread.set_goal("Ship it")
        await inside.wait()
        await thread.user_turn("skip the docs", id="m")
        go.set()
        await thread.wait()
        first = (await thread.state()).turns[0]
    assert "skip the docs" in model.requests[1].tail and first.answers == ["m"]
    assert model.requests[-1].text.count("skip the docs") == 1


async def test_a_tool_cut_by_a_pause_is_not_run_again_and_the_model_is_told(
    thread, serve, scripted
):
    ran = []

    async def deploy(to: str) -> str:
        ran.append(to)
        return "deployed a" if to == "a" else await asyncio.Event().wait()

    model = scripted(Say(calls=[("deploy", {"to": name}) for name in "abc"]), DONE, "Done.")
    async with serve(Agent(model.openai(), tools=[Tool(deploy, sequential=True)])):
        await thread.set_goal("Ship it")
        await until(lambda: len(ran) == 2)
        await thread.pause()
        await state_when(thread, lambda s: not s.turn)
        await thread.resume()
        await thread.wait()
    a, b, c, prompt = model.requests[1].texts[-4:]
    assert ran == ["a", "b"] and a == "deployed a" and "unknown" in b and "not run" in c
    assert "resumed" in prompt


async def test_mistakes_go_back_to_the_model_and_fail_no_turn(thread, serve, scripted):
    def broken() -> str:
        raise OSError("disk \ud800 full")

    def picky(n: int) -> str:
        raise ModelRetry("Try an odd one.")

    def two_at_once(n):
        return call("todo", todos=[{"content": f"{name}{n}", "status": "doing"} for name in "ab"])

    wrong = [*map(two_at_once, range(12)), call("goal_complete"), call("nope"), call("broken")]
    model = scripted(*wrong, call("picky", n="x"), call("picky", n=2), DONE, "Done.")
    async with serve(Agent(model.openai(), tools=[broken, picky], retries=3)):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    told = [request.tail for request in model.requests[12:18]]
    expected = ["only one item", "evidence", "Unknown tool", "disk ? full", "integer", "odd one"]
    assert all(words in text for words, text in zip(expected, told, strict=True)), told
    assert (goal.status, goal.turns_used) == ("complete", 1)


async def test_calls_in_one_response_apply_in_order(thread, serve, scripted):
    lists = [("todo", {"todos": [{"content": "a", "status": s}]}) for s in ("open", "done")]
    model = scripted(Say(calls=[*lists, *DONE.calls]), "Done.")
    async with serve(Agent(model.openai())):
        await thread.set_goal("Ship it")
        assert (await thread.wait()).status == "complete"


async def test_the_model_starts_a_goal_from_a_chat(thread, serve, scripted):
    model = scripted(call("goal_set", objective="Tidy up"), "On it.", DONE, "Done.")
    async with serve(Agent(model.openai())):
        assert await thread.say("tidy up until done") == "On it."
        goal = await thread.wait()
    assert (goal.set_by, goal.status) == ("model", "complete")
    assert goal.tokens_used == model.bill - model.requests[0].billed


async def test_host_tools_are_opt_in(thread, serve, scripted):
    model = scripted("Hi.", call("goal_pause", reason="asked to"), "Paused.")
    async with serve(Agent(model.openai())):
        await thread.say("hi")
    async with serve(Agent(model.openai()), settings=Settings(host_tools=True)):
        await thread.set_goal("Ship it", replaceable=True)
        await state_when(thread, lambda s: s.goal.pause_reason == "asked to" and not s.turn)
    added = set(model.requests[1].tools) - set(model.requests[0].tools)
    assert added == {"goal_pause", "goal_resume", "goal_clear"}


async def test_a_turn_at_its_step_cap_ends_normally_and_the_next_carries_on(
    thread, serve, scripted
):
    model = scripted(*[call("work")] * 5, DONE)
    async with serve(working(model.openai()), settings=Settings(max_requests=3)):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    assert (goal.status, goal.turns_used, len(model.requests)) == ("complete", 2, 6)
    assert "result 2" in model.requests[3].tail
    assert (await thread.messages())[0].text == "(Stopped after 3 requests.)"


async def test_a_model_that_keeps_calling_goal_wait_is_stopped(thread, serve, scripted):
    model = scripted(call("goal_wait", seconds=600))
    async with serve(Agent(model.openai())):
        await thread.set_goal("Ship it")
        await state_when(thread, lambda s: s.goal.phase == "waiting")
    assert len(model.requests) == 3


async def test_huge_output_is_clipped_for_the_model_and_whole_in_the_journal(
    thread, serve, scripted
):
    model = scripted(call("work"), "Big.", "Yes.")
    async with serve(working(model.openai(), lambda n: f"<{'x ' * 1_000_000}>")):
        await thread.say("go")
        await thread.say("sure?")
    assert all(len(request.text) < 60_000 for request in model.requests)
    assert "characters cut" in model.requests[1].tail and model.requests[1].tail.endswith(">")
    assert len((await thread.messages(kinds=["result"]))[0].text) == 2_000_002


async def test_an_unknown_window_is_learned_from_the_providers_error(thread, serve, scripted):
    overflows, calls = [], []

    def script(request):
        if model.input_tokens(request) > 6000:
            overflows.append(request)
            return Fail(400, "Maximum context length exceeded.", "context_length_exceeded")
        if "Summarize this transcript" in request.tail:
            return "We were working."
        calls.append(request)
        return call("work") if len(calls) < 40 else DONE

    model = scripted(script)
    async with serve(working(model.openai(), lambda n: f"{n} " + "word " * 500)):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    assert (goal.status, goal.tokens_used) == ("complete", model.bill)
    assert 1 <= len(overflows) <= 2 and len(await thread.messages(kinds=["summary"])) >= 2


async def test_a_window_too_small_for_the_prompt_halts(thread, serve, scripted):
    model = scripted(Fail(400, "Maximum context length exceeded.", "context_length_exceeded"))
    async with serve(Agent(model.openai())):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    assert "too long for the model" in goal.halt.detail and len(model.requests) == 1


@pytest.mark.parametrize(
    ("kind", "name", "most", "caps"),
    [
        ("openai", "small", 4096, [8192, *[4096] * 3]),
        ("anthropic", "claude-sonnet-4-6", 64_000, [32_000] * 3),
    ],
)
async def test_the_budgets_output_cap_suits_the_model(
    thread, serve, scripted, kind, name, most, caps
):
    model = scripted(
        lambda r: Fail(400, "max_tokens is too large.") if r.max_output > most else "Hi"
    )
    async with serve(Agent(getattr(model, kind)(name))):
        await thread.set_goal("Ship it", token_budget=150_000)
        assert (await thread.wait()).phase == "no_progress"
    assert [request.max_output for request in model.requests] == caps


async def test_missing_usage_is_estimated_and_shown_so(thread, serve, scripted):
    model = scripted(Say(calls=[("work", {})], usage=False))
    async with serve(working(model.openai())):
        await thread.set_goal("Ship it", token_budget=10_000)
        goal = await thread.wait()
    assert goal.status == "budget_limited"
    assert model.bill <= goal.tokens_used == goal.usage.estimated_tokens <= 10_000


async def test_a_cost_budget_holds_and_caching_is_on(thread, serve, scripted):
    model = scripted(call("work"))
    async with serve(working(model.anthropic(), lambda n: f"{n} " + "word " * 400)):
        await thread.set_goal("Ship it", cost_budget=0.1)
        goal = await thread.wait()
    usage = goal.usage
    fresh = usage.input_tokens - usage.cached_tokens
    listed = (3 * fresh + 0.3 * usage.cached_tokens + 15 * usage.output_tokens) / 1e6
    assert goal.status == "budget_limited" and 0.05 < goal.cost_used <= 0.1
    assert goal.cost_used == pytest.approx(listed) and usage.tokens == model.bill
    assert "cache_control" in json.dumps(model.requests[0].body)


async def test_a_cost_budget_on_an_unpriced_model_halts_before_any_request(thread, serve, scripted):
    model = scripted("Hi.")
    async with serve(Agent(model.openai())):
        await thread.set_goal("Ship it", cost_budget=5)
        goal = await thread.wait()
    assert "no known price" in goal.halt.detail and not model.requests


async def test_the_judge_sees_evidence_and_rules_on_each_criterion(thread, serve, scripted):
    def rule(*met):
        return call("final_result", rulings=[{"reason": "I looked.", "met": m} for m in met])

    model = scripted(call("work"), DONE, "Done.", rule(True, False), DONE, "Now.", rule(True, True))
    async with serve(working(model.openai()), check="echo 12 passed"):
        await thread.set_goal("Ship it", criteria=["It is tagged", "It is announced"])
        goal = await thread.wait()
    judged, told = model.requests[3], model.requests[4].tail
    assert "result 0" in judged.text and "12 passed" in judged.text and "work" not in judged.tools
    assert "Not met: It is announced" in told and "Not met: It is tagged" not in told
    assert (goal.verified_by, goal.tokens_used) == ("check+criteria", model.bill)


@pytest.mark.parametrize("allow", [True, False])
@pytest.mark.parametrize("marked", [True, False])
async def test_a_tool_waits_for_approval_across_workers(thread, serve, scripted, allow, marked):
    ran = []

    def look() -> str:
        ran.append("look")
        return "looked"

    def deploy(ctx: RunContext, to: str) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        ran.append(to)
        return "deployed"

    model = scripted(Say(calls=[("look", {}), ("deploy", {"to": "prod"})]), DONE, "Done.")
    agent = Agent(model.openai(), tools=[look, Tool(deploy, requires_approval=marked)])
    async with serve(agent):
        await thread.set_goal("Ship it")
        assert (await thread.wait()).phase == "approval"
        await thread.user_turn("hurry")
        (pending,) = (await thread.state()).approvals
        assert (pending.tool, json.loads(pending.args), ran) == ("deploy", {"to": "prod"}, ["look"])
    async with serve(agent):
        await thread.approve(pending.call_id, allow)
        assert (await thread.wait()).status == "complete"
    assert ran == ["look", "prod"][: 1 + allow]
    told = model.requests[1].tail
    assert "looked" in told and ("deployed" if allow else "denied") in told and "hurry" in told


async def test_prepare_supplies_deps_model_and_history_outside_temporal(
    goals, thread, serve, scripted
):
    def whoami(ctx: RunContext[str]) -> str:
        return f"key ends in {ctx.deps[-2:]}"

    model = scripted(call("whoami"), "One.", "Two.")
    earlier = [ModelRequest([UserPromptPart("Call me Captain.")]), ModelResponse([TextPart("Ok.")])]

    async def prepare(turn):
        return Setup(deps="tenant-key-42", model=model.openai(), history=earlier)

    async with serve(Agent(deps_type=str, tools=[whoami]), prepare=prepare):
        assert [await thread.say("a"), await thread.say("b")] == ["One.", "Two."]
    assert model.requests[-1].text.count("Captain") == 1 and "ends in 42" in model.requests[1].tail
    history = await goals.client.get_workflow_handle(f"thread:{thread.id}").fetch_history()
    assert not any(b"tenant-key" in event.SerializeToString() for event in history.events)


async def test_on_event_streams_and_a_broken_listener_harms_nothing(thread, serve, scripted):
    events = []

    async def on_event(event):
        events.append((event.kind, event.text))
        raise RuntimeError("The listener is broken.")

    model = scripted(call("work"), "Hello there")
    async with serve(working(model.openai()), on_event=on_event):
        assert await thread.say("hi") == "Hello there"
        await until(lambda: ("reply", "Hello there") in events)
    assert [text for kind, text in events if kind == "text"] == ["Hello", " there"]
    assert events.index(("tool", "{}")) < events.index(("result", "result 0"))


async def test_structured_output_is_the_reply_and_the_conversation_goes_on(thread, serve, scripted):
    class Answer(BaseModel):
        n: int

    model = scripted(call("final_result", n=1), call("final_result", n=2))
    async with serve(Agent(model.openai(), output_type=Answer)):
        assert [await thread.say("a"), await thread.say("b")] == ['{"n":1}', '{"n":2}']
    assert "not run" not in model.requests[1].text


async def test_a_delegates_usage_is_charged(thread, serve, scripted):
    model = scripted(call("ask"), "The delegate's answer.", "Mine.")

    async def ask(ctx: RunContext) -> str:
        return (await Agent(model.openai()).run("Help.", usage=ctx.usage)).output

    async with serve(Agent(model.openai(), tools=[ask])):
        await thread.say("hi")
        assert (await thread.state()).lifetime.tokens == model.bill


async def test_file_tools_keep_to_the_workspace_and_a_shell_sees_no_keys(
    thread, serve, scripted, tmp_path, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", "top-secret")
    work = tmp_path / "work"
    work.mkdir()
    (tmp_path / "outside").write_text("top-secret")
    (work / ".env").write_text("top-secret")
    (work / "link").symlink_to(tmp_path / "outside")
    reads = [("read_file", {"path": p}) for p in ("../outside", "link", ".env")]
    reads += [
        ("search_files", {"pattern": "top-.*"}),
        ("write_file", {"path": "../x", "content": ""}),
    ]
    model = scripted(Say(calls=reads), "No luck.", call("run_command", command="env"), "Ran.")
    for shell in (False, True):
        async with serve(builtin_agent(model.openai(), work, allow_shell=shell)):
            await thread.say("look around")
    assert "run_command" not in model.requests[0].tools and "PATH=" in model.requests[3].tail
    assert "top-secret" not in model.requests[3].text and not (tmp_path / "x").exists()


async def test_a_pause_ends_the_shell_and_its_children(thread, serve, scripted, tmp_path):
    model = scripted(call("run_command", command="sleep 300 & echo $! > c; mv c child; wait"))
    async with serve(builtin_agent(model.openai(), tmp_path, allow_shell=True)):
        await thread.set_goal("Ship it")
        await until((tmp_path / "child").exists)
        await thread.pause()
        await until(lambda: not alive(int((tmp_path / "child").read_text())), 1.5)


async def test_a_command_that_times_out_shows_its_output_and_leaves_nothing(
    thread, serve, scripted, tmp_path
):
    command = "sleep 300 & echo $!; wait"
    model = scripted(call("run_command", command=command, timeout_seconds=0.5), "It hung.")
    async with serve(builtin_agent(model.openai(), tmp_path, allow_shell=True)):
        await thread.say("go")
    child, ending = json.loads(model.requests[1].tail)["error"].splitlines()
    assert ending == "Stopped after 0.5 s."
    await until(lambda: not alive(int(child)), 2)


async def test_an_mcp_servers_file_gives_the_agent_its_tools(thread, serve, scripted, tmp_path):
    (tmp_path / "server.py").write_text(
        "from mcp.server import MCPServer\n"
        "server = MCPServer('sums')\n"
        "@server.tool()\n"
        "def add(a: int, b: int) -> int: return a + b\n"
        "server.run()\n"
    )
    config = {"sums": {"command": sys.executable, "args": [str(tmp_path / "server.py")]}}
    file = tmp_path / "mcp.json"
    file.write_text(json.dumps({"mcpServers": config}), encoding="utf-8-sig")
    model = scripted(call("sums_add", a=1200, b=34), "Summed.")
    async with serve(builtin_agent(model.openai(), mcp_config=file)):
        await thread.say("add")
    assert "1234" in model.requests[1].tail and "write_file" not in model.requests[0].tools
