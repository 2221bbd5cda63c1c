"""An outage keeps to the budget if the model worked, and leaves most of it if it did not."""

import json

import pytest
from pydantic_ai import Agent
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from tests.pricing.test_cut_off import THOUGHTS, adapter, each_api
from tests.support.gateway import CHAT, MESSAGES, agent_that, provider  # noqa: F401
from tests.support.model_server import Drop, Fail, Say
from threadgoal import Price, Transient, TurnResult, provider_errors
from threadgoal.pricing import reply

# ruff: noqa: F811

pytestmark = [pytest.mark.in_memory, pytest.mark.filterwarnings("ignore:Model .* is deprecated")]
HTML, STREAM = {"content-type": "text/html"}, {"content-type": "text/event-stream"}
KEY = "sk-scripted-0123456789abcdefghij"


def gateway(api):
    """An agent that fails at an error in a stream too, as the providers' clients do."""

    async def work(http):
        response = (await api.ask(http, stream=True)).raise_for_status()
        assert "event: error" not in response.text

    return agent_that(work)


each_path = pytest.mark.parametrize("path", [adapter, gateway])


@pytest.fixture
def spoil(provider, monkeypatch):
    """`spoil(step, times, change)` has the model answer, and `change(text)` sent in its place."""

    def spoil(step, times, change):
        model = provider(*[step] * times, "Heron.")
        send = model.RequestHandlerClass._send

        def spoiled(handler, status, text, headers=None):
            is_spoiled = len(model.requests) <= times
            send(handler, *(change(text) if is_spoiled else (status, text, headers)))

        monkeypatch.setattr(model.RequestHandlerClass, "_send", spoiled)
        return model

    return spoil


@pytest.fixture
def night(thread, serve):
    """Runs the agent for one turn, with its retries, and returns the goal."""

    async def night(agent, **budget):
        async with serve(agent):
            await thread.set_goal("Ship it", max_turns=1, **budget)
            return await thread.wait()

    return night


def error_after(events, kind, message):
    error = json.dumps({"type": "error", "error": {"type": kind, "message": message}})

    def change(text):
        kept = "".join(f"{event}\n\n" for event in text.split("\n\n")[:events])
        return 200, f"{kept}event: error\ndata: {error}\n\n", STREAM

    return change


@each_path
@pytest.mark.parametrize(
    "change",
    [
        lambda text: (504, "<h1>504 Gateway Time-out</h1>", HTML),
        lambda text: (524, "<h1>A timeout occurred</h1>", HTML),
        error_after(1, "timeout_error", "Request timed out"),
        error_after(0, "timeout_error", "Request timed out"),
    ],
    ids=["504", "524", "in a stream", "as a stream's first event"],
)
async def test_a_timeout_after_the_model_has_worked_is_charged(path, change, spoil, night):
    model = spoil(Say("So", hidden=THOUGHTS), 8, change)
    goal = await night(path(MESSAGES), token_budget=45_000)
    assert 32_000 < model.bill <= goal.tokens_used <= 45_000


@each_path
@pytest.mark.parametrize(
    "change",
    [lambda text: (502, "Bad Gateway", HTML), error_after(0, "api_error", "Internal error")],
    ids=["502", "in a stream"],
)
@pytest.mark.parametrize("is_late", [False, True], ids=["at once", "late"])
async def test_another_error_is_free_only_if_it_comes_at_once(
    path, change, is_late, spoil, night, monkeypatch
):
    for module in (provider_errors, reply):
        monkeypatch.setattr(module, "AT_ONCE", 0 if is_late else 60)
    spoil("So", 1, change)
    goal = await night(path(MESSAGES), cost_budget=5)
    assert goal.usage.requests and bool(goal.usage.estimated_cost) == is_late


@each_path
@pytest.mark.parametrize("events", [1, 3], ids=["at the start", "after a few tokens"])
async def test_an_overload_costs_its_input_and_what_there_was_time_to_write(
    path, events, spoil, night
):
    model = spoil("So it is.", 3, error_after(events, "overloaded_error", "Overloaded"))
    goal = await night(path(MESSAGES), cost_budget=1)
    assert goal.usage.requests and goal.tokens_used >= model.bill
    assert goal.usage.input_tokens == sum(map(model.input_tokens, model.requests))
    assert 0 < goal.usage.estimated_cost < 0.2


@each_path
@each_api
async def test_dropped_connections_leave_enough_of_the_budget_to_go_on(path, api, provider, night):
    model = provider(*[Drop()] * 6, "Heron.")
    goal = await night(path(api), cost_budget=1.5)
    first, second, *later = (request.max_output for request in model.requests[:7])
    assert goal.usage.requests and goal.cost_used < 1.5
    assert first > 25_000 and second < 4000 and set(later) == {2048}


async def test_the_usual_cap_is_back_once_a_reply_has_come_whole(provider, night):
    model = provider(Drop(), "Heron.")

    async def work(http):
        thinking = {"type": "enabled", "budget_tokens": 8000}
        for _ in range(3):
            await MESSAGES.ask(http, max_tokens=10_000, thinking=thinking)

    await night(agent_that(work), token_budget=40_000)
    assert [request.max_output for request in model.requests] == [10_000, 2048, 10_000]
    assert model.requests[1].body["thinking"]["budget_tokens"] == 1024


async def test_a_function_agents_retries_stake_less_and_less(night):
    caps = []

    async def agent(turn):
        async with turn.request(100, price=Price(1, 10), max_output=30_000) as request:
            caps.append(request.max_output)
            if len(caps) < 6:
                raise Transient("The connection broke.")
            request.used(100, 10)
        return TurnResult()

    await night(agent, cost_budget=10)
    assert [cap // 1000 for cap in caps] == [30, 30, 29, 14, 7, 3]


async def test_a_model_that_refuses_a_retrys_low_cap_gets_its_usual_one(night):
    caps = []

    def answer(messages, info):
        caps.append(cap := info.model_settings["max_tokens"])
        if len(caps) == 1:
            raise ModelHTTPError(504, "scripted")
        if cap < 8000:
            raise ModelHTTPError(400, "scripted", "max_tokens must exceed thinking.budget_tokens")
        return ModelResponse([TextPart("Heron.")])

    agent = Agent(FunctionModel(answer), model_settings={"max_tokens": 9000})
    goal = await night(agent, token_budget=40_000)
    assert goal.usage.requests and caps[:3] == [9000, 2048, 9000]


@each_path
@each_api
async def test_a_maintenance_page_is_free_and_waited_out(path, api, spoil, night):
    model = spoil("So", 5, lambda text: (200, "<html>Under maintenance</html>", HTML))
    goal = await night(path(api), cost_budget=1)
    assert goal.tokens_used == sum(request.billed for request in model.requests[5:]) > 0


@each_path
async def test_an_answer_that_is_labelled_as_a_page_is_still_charged(path, spoil, thread, serve):
    async def work(http):
        assert "Heron." in (await CHAT.ask(http)).text

    model = spoil("Heron.", 1, lambda text: (200, text, HTML))
    async with serve(Agent(model.openai("gpt-5")) if path is adapter else agent_that(work)):
        await thread.say("Hello.")
    assert (await thread.state()).lifetime.tokens == model.bill


@pytest.mark.parametrize("place", ["a status", "a stream", "the agent's own error"])
async def test_a_key_that_an_error_quotes_is_recorded_nowhere(
    place, spoil, provider, night, thread, monkeypatch
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    agent, said = adapter(MESSAGES), f"invalid x-api-key {KEY}"

    async def with_its_own_client(turn):
        async with turn.request(10):
            raise ModelHTTPError(401, "scripted", said)

    if place == "a status":
        provider(Fail(401, said))
    elif place == "a stream":
        spoil("So", 99, error_after(1, "authentication_error", said))
    else:
        agent = with_its_own_client
    if agent is not with_its_own_client:
        monkeypatch.delenv("ANTHROPIC_API_KEY")  # its client has the key, as if given in code
    goal = await night(agent)
    assert "invalid x-api-key [key]" in goal.halt.detail
    assert KEY not in f"{await thread.state()} {await thread.messages(kinds=['response'])}"
