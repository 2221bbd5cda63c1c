"""A reply whose usage never comes is charged the most that it could have cost, on both paths."""

import asyncio

import pytest
from pydantic_ai import Agent
from pydantic_ai.models.function import FunctionModel

from tests.support.gateway import APIS, CHAT, MESSAGES, agent_that, provider  # noqa: F401
from tests.support.harness import state_when, until
from tests.support.model_server import Drop, Say
from threadgoal import Settings
from threadgoal.agents.pydantic import PydanticAgent
from threadgoal.display import words
from threadgoal.gateway import upstream

# ruff: noqa: F811

pytestmark = [pytest.mark.in_memory, pytest.mark.filterwarnings("ignore:Model .* is deprecated")]
THOUGHTS = "hmm " * 50_000


def adapter(api):
    name = {"messages": "anthropic", "chat": "openai-chat"}[api.name]
    return PydanticAgent(Agent(f"{name}:{api.model}"), stream=True)


def gateway(api):
    async def work(http):
        (await api.ask(http, stream=True)).raise_for_status()

    return agent_that(work)


each_path = pytest.mark.parametrize("path", [adapter, gateway])
each_api = pytest.mark.parametrize("api", [MESSAGES, CHAT], ids=lambda api: api.name)


@each_path
@each_api
@pytest.mark.parametrize(
    "step",
    [Say("So", hidden=THOUGHTS, stalls=30), Say("So", hidden=THOUGHTS, broken_off=True)],
    ids=["silence", "a break"],
)
async def test_hidden_thinking_that_is_cut_off_keeps_to_the_budget(
    path, api, step, provider, thread, serve
):
    model = provider(step)
    async with serve(path(api), settings=Settings(request_timeout=1)):
        await thread.set_goal("Ship it", token_budget=10_000)
        goal = await thread.wait()
    assert 5000 < model.bill <= goal.tokens_used == goal.usage.estimated_tokens <= 10_000
    assert goal.usage.estimated_cost == goal.cost_used > 0


@each_path
async def test_a_stream_that_keeps_sending_outlasts_the_time_limit(path, provider, thread, serve):
    model = provider(Say("Heron.", pings=6))
    async with serve(path(MESSAGES), settings=Settings(request_timeout=1)):
        await thread.say("Hello.")
    used = (await thread.state()).lifetime
    assert (len(model.requests), used.tokens, used.estimated_tokens) == (1, model.bill, 0)


async def test_so_does_the_stream_of_a_model_with_another_api(thread, serve):
    async def slowly(messages, info):
        for word in ("One ", "word ", "at ", "a ", "time."):
            await asyncio.sleep(0.2)
            yield word

    agent = PydanticAgent(Agent(FunctionModel(stream_function=slowly)), stream=True)
    async with serve(agent, settings=Settings(request_timeout=0.7, retry_for=1)):
        assert await thread.say("Hello.") == "One word at a time."


@each_path
async def test_a_pause_charges_a_request_at_its_cap(path, provider, thread, serve):
    model = provider(Say("Slow.", delay=60))
    async with serve(path(CHAT)):
        await thread.set_goal("Ship it", cost_budget=5)
        await until(lambda: model.requests)
        await thread.pause()
        goal = (await state_when(thread, lambda s: not s.turn)).goal
    assert goal.usage.output_tokens == model.requests[0].max_output == 32_000
    assert 0.64 < goal.cost_used == goal.usage.estimated_cost < 0.66  # as for the priority tier


async def test_the_goal_shows_how_much_of_its_spend_is_estimated(provider, thread, serve):
    provider(Drop(), "word " * 8000)
    async with serve(gateway(CHAT)):
        await thread.set_goal("Ship it", cost_budget=5, max_turns=1)
        goal = await thread.wait()
    (_, tokens, _), (_, cost, _), _ = words.spend(goal)
    assert cost == "$0.74 of $5.00 ($0.64 estimated)" and "(32,0" in tokens


@pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)
async def test_a_stream_that_breaks_off_is_charged_at_its_cap(api, provider, thread, serve):
    model = provider(Say("Heron.", broken_off=True))
    async with serve(gateway(api)):
        await thread.set_goal("Ship it", cost_budget=5, max_turns=1)
        goal = await thread.wait()
    assert goal.usage.output_tokens == model.requests[0].max_output


async def hang_up_on_a_stream(http):
    path, body = MESSAGES.request(["Hello."], stream=True)
    async with http.stream("POST", path, json=body) as response:
        assert "message_start" in await anext(response.aiter_lines())


async def test_a_stream_that_the_agent_hangs_up_on_is_read_to_its_usage(provider, thread, serve):
    model = provider(Say("Heron.", hidden=THOUGHTS, pings=2))
    async with serve(agent_that(hang_up_on_a_stream)):
        await thread.say("Hello.")
    used = (await thread.state()).lifetime
    assert (used.tokens, used.estimated_tokens) == (model.bill, 0)


async def test_if_that_stream_falls_silent_it_is_charged_at_its_cap(
    provider, thread, serve, monkeypatch
):
    monkeypatch.setattr(upstream, "READ_ON", 0.2)
    provider(Say("Heron.", stalls=60))
    async with serve(agent_that(hang_up_on_a_stream)):
        assert await thread.say("Hello.") == "Done."
    assert (await thread.state()).lifetime.output_tokens == 64_000
