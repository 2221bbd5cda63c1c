"""What passes does not end a goal: an outage, an agent that hangs, or content that is refused."""

import json
import shlex

import pytest
from openai import AsyncOpenAI
from pydantic_ai import Agent, BinaryContent

from tests.support.adapters import acp_agent, exec_agent
from tests.support.agents import DONE, working
from tests.support.gateway import provider  # noqa: F401
from tests.support.harness import free_port, state_when
from tests.support.model_server import Fail, Say, call
from threadgoal import GoalPlugin, Permanent, Settings, Transient, TurnResult, Unusable
from threadgoal import command_check as check
from threadgoal.agents.outside import failures, watchdog
from threadgoal.agents.outside.command import CommandAgent
from threadgoal.provider_errors import TAKEN_OUT
from threadgoal.testing import SimulatedThread

# ruff: noqa: F811

pytestmark = pytest.mark.in_memory

CLAIM = """threadgoal tool goal_complete '{"evidence": "Done."}' >/dev/null"""
OVERLOADED = '{"type":"error","error":{"type":"overloaded_error","message":"Overloaded"}}'
BAD_IMAGE = "messages.2.content.0.tool_result.content.0.image: Could not process image"
IMPATIENT = Settings(request_timeout=0.5, tool_timeout=0.5, check_timeout=0.5)


class Routed:
    url = "OPENAI_BASE_URL"


@pytest.mark.parametrize(
    ("output", "kind"),
    [
        (f"API Error: 529 {OVERLOADED}", Transient),
        (f"API Error (529 {OVERLOADED})", Transient),
        (OVERLOADED, Transient),
        ("Error: 529 Overloaded", Transient),
        ("API Error: Repeated 529 Overloaded errors", Transient),
        ("API Error: Connection error.", Transient),
        (json.dumps({"is_error": True, "result": "No.", "api_error_status": 503}), Transient),
        ("ERROR: unexpected status 502 Bad Gateway", Transient),
        ("ERROR: stream disconnected before completion: error sending request", Transient),
        ("[API Error: The model is overloaded. Please try again later.]", Transient),
        ("anthropic.OverloadedError: Error code: 529 - {'type': 'error'}", Transient),
        ("openai.APIConnectionError: Connection error.", Transient),
        ("urllib.error.HTTPError: HTTP Error 503: Service Unavailable", Transient),
        ("curl: (22) The requested URL returned error: 529", Transient),
        ("Invalid API key · Please run /login", Permanent),
        ("ERROR: unexpected status 401 Unauthorized: Incorrect API key", Permanent),
        ("openai.NotFoundError: Error code: 404 - The model does not exist", Permanent),
        ("openai.RateLimitError: Error code: 429 - {'code': 'insufficient_quota'}", Permanent),
        (f'API Error: 400 {{"message": "{BAD_IMAGE}"}}', Unusable),
        ("500 failed, 3 passed in 2.1s", None),
        ("AssertionError: 500", None),
        ("app.py:503: error: Service Unavailable is not defined", None),
        ("I handled the 529 Overloaded case.", None),
    ],
)
def test_a_commands_last_error_says_whether_it_will_pass(output, kind):
    assert type(failures.in_output(output)) is (kind or type(None))


def test_the_gateways_own_refusal_is_not_put_down_to_the_provider():
    refusal = "POST /embeddings cannot be metered, so it is refused."
    error = {"type": "invalid_request_error", "message": f"threadgoal: {refusal}"}
    for body in (error["message"], {"error": error}):
        failure = failures.in_output(f"openai.PermissionDeniedError: Error code: 403 - {body}")
        assert str(failure) == f"threadgoal's gateway refused the agent's request: {refusal}"


@pytest.mark.parametrize("times", [8, 10_000])
async def test_an_exec_agent_backs_off_from_an_overload_for_as_long_as_the_worker_retries(
    times, thread, serve, tmp_path
):
    said = shlex.quote(f"API Error: 529 {OVERLOADED}")
    command = f"echo >> runs; test $(wc -l < runs) -gt {times} || {{ echo {said}; exit 1; }}"
    async with serve(
        CommandAgent(f"{command}; {CLAIM}", tmp_path), settings=Settings(retry_for=200)
    ):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    assert goal.phase == ("complete" if times == 8 else "error")
    assert (goal.updated_at - goal.created_at).total_seconds() > (120 if times == 8 else 200)


@pytest.mark.parametrize(
    "error",
    [
        {"code": 503, "message": "Try later."},
        {"code": -32603, "message": f"Internal error: API Error: 529 {OVERLOADED}"},
        {"code": -32603, "message": "No.", "data": {"codexErrorInfo": "serverOverloaded"}},
    ],
)
def test_an_acp_agents_outage_will_pass(error):
    found = failures.in_error(error["code"], error["message"], error.get("data"))
    assert type(found) is Transient


async def test_an_agent_that_exits_with_0_at_an_outage_is_run_again(
    provider, thread, serve, tmp_path
):
    provider(Fail(529), DONE, "Done.")
    command = f"{exec_agent(Routed, tmp_path)._command} || true"
    async with serve(CommandAgent(command, tmp_path)):
        await thread.set_goal("Ship it")
        assert (await thread.wait()).status == "complete"


async def test_a_function_agents_own_client_waits_out_an_outage_and_halts_at_a_bad_key(
    thread, serve, scripted
):
    model = scripted(*[Fail(529)] * 4, Fail(401, "Bad key."))
    urls = [f"http://127.0.0.1:{free_port()}"] * 4

    async def agent(turn):
        url = urls.pop() if urls else model.url
        async with AsyncOpenAI(base_url=url, api_key="k", max_retries=0) as ai, turn.request(10):
            await ai.chat.completions.create(model="m", messages=[{"role": "user", "content": "a"}])
        return TurnResult()

    async with serve(agent):
        await thread.set_goal("Ship it")
        goal = await thread.wait()
    assert "Bad key." in goal.halt.detail and (len(model.requests), goal.tokens_used) == (5, 0)


async def test_a_bad_key_halts_an_exec_agent_at_once(thread, serve, tmp_path):
    async with serve(CommandAgent("echo >> runs; echo Invalid API key; exit 1", tmp_path)):
        await thread.set_goal("Ship it")
        assert (await thread.wait()).phase == "error"
    assert (tmp_path / "runs").read_text() == "\n"


async def test_the_first_wait_at_a_usage_limit_is_a_minute(tmp_path):
    thread = SimulatedThread(skip_time=False)
    agent = CommandAgent("echo Claude usage limit reached; exit 1", tmp_path)
    async with thread.worker(GoalPlugin(agent, check=check("false", tmp_path))):
        await thread.set_goal("Ship it")
        waits = []
        for passing in (0, 61):
            goal = (await thread.advance(passing)).goal
            waits.append((goal.wake_at - thread.now).total_seconds())
    assert waits == pytest.approx([60, 120], abs=5)


async def test_an_exec_agent_that_claims_and_never_exits_is_ended(
    goals, thread, serve, tmp_path, monkeypatch
):
    monkeypatch.setattr(watchdog, "LAST_WORD", 0.3)
    command = f"touch made; echo Made it.; {CLAIM}; while sleep 0.1; do echo; done"
    async with serve(CommandAgent(command, tmp_path), check=check("test -e made", tmp_path)):
        await thread.set_goal("Ship it")
        assert (await thread.wait()).verified_by == "check"
        assert (await thread.state()).turns[-1].reply == "Made it."


async def test_an_acp_agent_that_claims_and_never_answers_is_ended(
    thread, serve, scripted, tmp_path, monkeypatch
):
    monkeypatch.setattr(watchdog, "LAST_WORD", 0.3)
    async with serve(acp_agent(scripted(DONE, Say("Late.", delay=100)), tmp_path)):
        await thread.set_goal("Ship it", token_budget=100_000)
        assert (await thread.wait()).status == "complete"


async def test_a_silent_exec_agent_is_ended_and_run_again(goals, thread, serve, tmp_path):
    (workspace := tmp_path / "workspace").mkdir()
    command = "test -e ../ran || { touch ../ran; sleep 100; }; echo Back."
    async with serve(CommandAgent(command, workspace), settings=IMPATIENT):
        await thread.set_goal("Ship it")
        await state_when(thread, lambda s: "silent for 1 s" in (s.goal.wait_reason or ""))
        await thread.wait()
        assert (await thread.state()).turns[0].reply == "Back."


@pytest.mark.parametrize("sign", ["echo", "echo $n > work"])
async def test_an_exec_agent_that_prints_or_edits_is_not_silent(sign, thread, serve, tmp_path):
    (workspace := tmp_path / "workspace").mkdir()
    command = f"echo >> ../runs; for n in 1 2 3 4 5; do {sign}; sleep 0.3; done"
    async with serve(CommandAgent(command, workspace), settings=IMPATIENT):
        await thread.set_goal("Ship it", max_turns=1)
        await thread.wait()
    assert (tmp_path / "runs").read_text() == "\n"


async def test_a_silent_acp_agent_is_ended_and_run_again(thread, serve, scripted, tmp_path):
    model = scripted(Say("Late.", delay=100), "Back.")
    async with serve(acp_agent(model, tmp_path), settings=IMPATIENT):
        assert await thread.say("Hello.") == "Back."


@pytest.mark.parametrize("kind", ["openai", "anthropic"])
@pytest.mark.parametrize(
    "output", [BinaryContent(b"poison", media_type="image/png"), "poison"], ids=["image", "text"]
)
async def test_what_a_tool_brought_is_taken_out_if_the_provider_refuses_it(
    kind, output, thread, serve, scripted
):
    steps, runs = iter([call("work"), call("work"), "One.", "Two."]), []

    def script(request):
        is_poisoned = any(mark in json.dumps(request.body) for mark in ("poison", "cG9pc29u"))
        return Fail(400, "Could not process this.") if is_poisoned else next(steps)

    def work(n):
        runs.append(n)
        return output if n else "harmless"

    model = scripted(script)
    async with serve(working(getattr(model, kind)(), work)):
        assert await thread.say("a") == "One."
    async with serve(working(getattr(model, kind)())):  # which reads the journal afresh
        assert await thread.say("b") == "Two."
    assert runs == [0, 1] and len(model.requests) == 5 and not model.complaints
    assert all(word in model.requests[-1].text for word in ("harmless", TAKEN_OUT, "Could not"))


async def test_so_is_what_makes_the_model_refuse(thread, serve, scripted):
    steps = iter([call("work"), "One.", "Two."])
    model = scripted(lambda request: Say(refuses=True) if "poison" in request.text else next(steps))
    async with serve(working(model.anthropic(), lambda n: "poison")):
        assert [await thread.say("a"), await thread.say("b")] == ["One.", "Two."]
    assert TAKEN_OUT in model.requests[2].tail and not model.complaints


async def test_an_older_file_that_the_provider_now_refuses_is_summarized_away(
    thread, serve, scripted
):
    def picky(request):
        return Fail(400, BAD_IMAGE) if "cG9pc29u" in json.dumps(request.body) else "Two."

    model = scripted(call("work"), "One.", picky)
    image = BinaryContent(b"poison", media_type="image/png")
    async with serve(working(model.anthropic(), lambda n: image)):
        assert [await thread.say("a"), await thread.say("b")] == ["One.", "Two."]
    assert TAKEN_OUT in model.requests[-1].text


@pytest.mark.parametrize(
    ("refusal", "requests"),
    [(Fail(401, "Bad key."), 2), (Fail(404, "No model."), 2), (Fail(400), 3)],
)
async def test_a_refusal_that_no_tool_caused_still_halts(
    refusal, requests, thread, serve, scripted
):
    model = scripted(call("work"), refusal)
    async with serve(working(model.anthropic())):
        await thread.set_goal("Ship it")
        assert refusal.message in (await thread.wait()).halt.detail
    assert len(model.requests) == requests


@pytest.mark.parametrize("adapter", [exec_agent, acp_agent])
async def test_an_outside_agent_whose_content_is_refused_is_told_and_begins_afresh(
    adapter, provider, thread, serve, tmp_path
):
    model = provider(call("work"), Fail(400, BAD_IMAGE), DONE, "Done.")
    async with serve(adapter(Routed, tmp_path)):
        await thread.set_goal("Ship it")
        assert (await thread.wait()).status == "complete"
    [prompt] = model.requests[2].texts
    assert TAKEN_OUT in prompt and "Could not process image" in prompt


async def test_an_uncounted_agent_runs_once_for_all_that_share_a_budget(goals, serve, tmp_path):
    (workspace := tmp_path / "workspace").mkdir()
    command = "echo >> ../runs; test -e ../reports && threadgoal usage --cost 0.25; true"
    first, second = (goals.thread(f"{goals.task_queue}/{name}") for name in "ab")
    await goals.set_budget(goals.task_queue, cost_budget=5)
    async with serve(CommandAgent(command, workspace)):
        await first.set_goal("Ship it")
        assert "no cost usage" in (await first.wait()).halt.detail
        await second.set_goal("Ship it")
        assert "reported no usage" in (await second.wait()).shared_limit.detail
        assert (tmp_path / "runs").read_text() == "\n"
        (tmp_path / "reports").touch()
        await first.resume()
        await state_when(second, lambda s: s.goal.cost_used == 0.25)


async def test_a_pydantic_ai_agent_goes_on_under_that_budget(goals, serve, scripted, tmp_path):
    first, second = (goals.thread(f"{goals.task_queue}/{name}") for name in "ab")
    await goals.set_budget(goals.task_queue, token_budget=500_000)
    async with serve(CommandAgent("true", tmp_path)):
        await first.set_goal("Ship it")
        assert (await first.wait()).phase == "error"
    async with serve(Agent(scripted("Hi.").openai())):
        assert await second.say("Hello.") == "Hi."
