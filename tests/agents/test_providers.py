"""Errors, usage and endings as providers and Pydantic AI really give them."""

import json

import pytest
from pydantic_ai import Agent, RunContext
from pydantic_ai.capabilities import AbstractCapability, CompactionResult, ModelFallback
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import CompactionPart, ModelResponse, TextPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from tests.support.agents import DONE, working
from tests.support.model_server import Fail, Say, call
from threadgoal import TurnResult
from threadgoal.agents.pydantic import PydanticAgent
from threadgoal.agents.pydantic.conversation import Stamp
from threadgoal.agents.pydantic.estimates import price

pytestmark = pytest.mark.in_memory

OVERFLOWS = {
    "openai": Fail(400, "Maximum context length exceeded.", "context_length_exceeded"),
    "llama.cpp": Fail(400, "the request exceeds the available context size, try increasing it"),
}
CHAINS = {
    "model": lambda first, second, **rest: Agent(FallbackModel(first, second, **rest)),
    "capability": lambda first, second, **rest: Agent(
        first, capabilities=[ModelFallback(second, **rest)]
    ),
}


def is_summary(request):
    return "Summarize this transcript" in request.tail


@pytest.mark.parametrize("value", [None, {"a": None}, [], 0, b"\xff"])
async def test_whatever_a_tool_returns_the_conversation_goes_on(thread, serve, scripted, value):
    model = scripted(call("work"), "One.", "Two.")
    async with serve(working(model.openai(), lambda n: value)):
        assert [await thread.say("a"), await thread.say("b")] == ["One.", "Two."]
    assert model.requests[2].body["messages"][:3] == model.requests[1].body["messages"]


async def test_a_first_release_entry_for_a_tool_that_returned_none_opens(thread, serve, scripted):
    made = {"tool_name": "save", "tool_call_id": "1"}
    stored = [
        {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": "Save the heron."}]},
        {"kind": "response", "parts": [{"part_kind": "tool-call", **made}]},
        {"kind": "request", "parts": [{"part_kind": "tool-return", **made}]},
    ]

    async def first_release(turn):
        await turn.remember(json.dumps(stored), numbers=Stamp().numbers)
        return TurnResult()

    async with serve(first_release):
        await thread.say("a")
    model = scripted("I remember.")
    async with serve(Agent(model.openai())):
        assert await thread.say("b") == "I remember."
    assert "heron" in model.requests[0].text


async def test_a_budget_below_the_thinking_budget_limits_only_its_own_goal(goals, serve, scripted):
    refusal = Fail(400, "`max_tokens` must be greater than `thinking.budget_tokens`.")
    model = scripted(lambda request: refusal if request.max_output <= 10_000 else "Hi.")
    thinking = {"anthropic_thinking": {"type": "enabled", "budget_tokens": 10_000}}
    phases = []
    async with serve(Agent(model.anthropic(), model_settings=thinking)):
        for budget in (0.12, 2):
            thread = goals.thread(f"{goals.task_queue}-{budget}")
            await thread.set_goal("Ship it", cost_budget=budget)
            phases.append((await thread.wait()).phase)
    assert phases == ["budget_limited", "no_progress"] and len(model.requests) == 4


async def test_a_lack_of_credit_does_not_lower_the_output_cap(thread, serve, scripted):
    model = scripted(Fail(402, "This request requires more credits, or fewer max_tokens."), "Hi.")
    async with serve(Agent(model.openai("short-of-credit"))):
        await thread.set_goal("Ship it", token_budget=150_000)
        assert (await thread.wait()).phase == "error"
        await thread.resume()
        await thread.wait()
    assert {request.max_output for request in model.requests} == {8192}


async def test_an_empty_summary_does_not_erase_the_conversation(thread, serve, scripted):
    model = scripted(lambda request: "" if is_summary(request) else "Noted.")
    async with serve(PydanticAgent(Agent(model.openai()), compact_at=100)):
        await thread.say("The word is heron.")
        await thread.say("Which word?")
    assert is_summary(model.requests[1]) and "heron" in model.requests[2].text


async def test_a_stream_that_breaks_off_is_asked_again(thread, serve, scripted):
    model = scripted(Say(calls=[("work", {})], broken_off=True), call("work"), "One.", "Two.")
    async with serve(PydanticAgent(working(model.anthropic()), stream=True)):
        assert [await thread.say("The word is heron."), await thread.say("b")] == ["One.", "Two."]
    assert model.requests[1].text == model.requests[0].text
    assert "heron" in model.requests[3].text and "result 0" in model.requests[3].text


async def test_a_delegate_is_charged_at_its_own_price(thread, serve, scripted):
    model, costs = scripted(call("ask"), "word " * 2000, "Mine."), []

    async def ask(ctx: RunContext) -> str:
        answer = await Agent(model.anthropic("claude-sonnet-4-6")).run("Help.", usage=ctx.usage)
        costs.append(float(answer.response.cost().total_price))
        return "Helped."

    async with serve(Agent(model.anthropic("claude-haiku-4-5"), tools=[ask])):
        await thread.say("hi")
    charged = [entry.usage.cost for entry in await thread.messages(kinds=["response"])]
    assert charged[1] == pytest.approx(costs[0]) and len(charged) == 3


@pytest.mark.parametrize("chain", CHAINS.values(), ids=CHAINS)
async def test_each_fallback_model_has_its_own_price_and_settings(thread, serve, scripted, chain):
    down, up = scripted(Fail(529)), scripted(DONE, "Done.")
    second = up.anthropic("claude-haiku-4-5")
    second = type(second)(second.model_name, provider=second.provider, settings={"max_tokens": 999})
    async with serve(chain(down.anthropic(), second)):
        await thread.set_goal("Ship it", cost_budget=1)
        goal = await thread.wait()
    assert (goal.status, goal.tokens_used) == ("complete", up.bill) and goal.cost_used > 0
    assert [request.max_output for request in up.requests] == [999, 999]


@pytest.mark.parametrize("chain", CHAINS.values(), ids=CHAINS)
async def test_an_answer_that_was_turned_down_is_paid_for_and_forgotten(
    thread, serve, scripted, chain
):
    def is_poor(response: ModelResponse) -> bool:
        return response.text == "Poor."

    first, second = scripted("Poor.", "Two."), scripted("One.")
    async with serve(chain(first.openai(), second.openai(), fallback_on=is_poor)):
        assert [await thread.say("a"), await thread.say("b")] == ["One.", "Two."]
        assert (await thread.state()).lifetime.tokens == first.bill + second.bill
    assert first.requests[1].texts == ["a", "One.", "b"]


@pytest.mark.parametrize("overflow", OVERFLOWS.values(), ids=OVERFLOWS)
@pytest.mark.parametrize("chain", [lambda one, _: Agent(one), *CHAINS.values()])
async def test_an_overflow_is_compacted(thread, serve, scripted, chain, overflow):
    model = scripted(lambda request: overflow if len(request.texts) > 2 else "Noted.")
    async with serve(chain(model.openai(), model.openai("other"))):
        assert [await thread.say("a"), await thread.say("b")] == ["Noted."] * 2
    assert len(await thread.messages(kinds=["summary"])) == 1


async def test_the_summed_bill_of_a_providers_tool_loop_forces_no_summary(thread, serve):
    def search(messages, info):
        size = {"__pydantic_ai__": {"context_input_tokens": 40_000}}
        usage = RequestUsage(input_tokens=160_000, output_tokens=10)
        return ModelResponse([TextPart("Found.")], usage=usage, metadata=size)

    async with serve(Agent(FunctionModel(search))):
        await thread.say("a")
        await thread.say("b")
        assert (await thread.state()).lifetime.tokens == 320_020


@pytest.mark.parametrize("status", [529, 401])
async def test_a_suspended_response_is_not_taken_for_the_answer(thread, serve, status):
    steps = [
        ModelResponse([TextPart("Searching. ")], state="suspended"),
        ModelHTTPError(status, ""),
    ]

    def search(messages, info):
        step = steps.pop(0) if steps else ModelResponse([TextPart("Found.")])
        if isinstance(step, Exception):
            raise step
        return step

    async with serve(Agent(FunctionModel(search))):
        await thread.set_goal("Find it")
        if (await thread.wait()).phase == "error":
            await thread.resume()
            await thread.wait()
        assert (await thread.state()).turns[-1].reply.endswith("Found.")


def test_the_hour_long_cache_is_allowed_for(scripted):
    model = scripted().anthropic()
    assert price(model, 100_000).input == pytest.approx(3 * 1.25)
    assert price(model, 100_000, {"cache": "1h"}).input == pytest.approx(3 * 2)


async def test_a_tool_with_a_goal_tools_name_halts_and_says_so(thread, serve, scripted):
    def todo() -> str: ...

    async with serve(Agent(scripted("Hi.").openai(), tools=[todo])):
        await thread.set_goal("Ship it")
        assert "todo has a goal tool's name" in (await thread.wait()).halt.detail


async def test_a_compaction_of_the_agents_own_is_charged(thread, serve, scripted):
    class Compacts(AbstractCapability):
        async def before_model_request(self, ctx, request_context):
            ctx.request_compaction(reason="threshold")
            return request_context

        async def compact_history(self, ctx, request):
            part, usage = CompactionPart("Nothing much."), RequestUsage(input_tokens=9000)
            messages = [ModelResponse([part]), request.messages[-1]]
            return CompactionResult(messages=messages, part=part, handler="own", usage=usage)

    model = scripted("Hi.")
    async with serve(Agent(model.openai(), capabilities=[Compacts()])):
        await thread.say("a")
        assert (await thread.state()).lifetime.tokens == model.bill + 9000
