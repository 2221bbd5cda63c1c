"""Each row of the table is charged the same through the adapter and through the gateway."""

import re
from contextlib import ExitStack
from dataclasses import replace

import pytest
from genai_prices import data
from genai_prices.data_snapshot import DataSnapshot, set_custom_snapshot
from pydantic_ai import Agent
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.native_tools import CodeExecutionTool, ImageGenerationTool

from tests.pricing.bills import ROWS, Row, at, chat
from tests.pricing.provider import Provider
from tests.support.gateway import CHAT, GEMINI, MESSAGES, RESPONSES, agent_that
from threadgoal.agents.pydantic import PydanticAgent

pytestmark = [pytest.mark.in_memory, pytest.mark.filterwarnings("ignore:Model .* is deprecated")]
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row.api.name}: {row.name}")

TEXT = "word " * 4000
"""The scripted provider bills 4,000 tokens of input for each request."""
MODELS = {
    "messages": AnthropicModel,
    "chat": OpenAIChatModel,
    "responses": OpenAIResponsesModel,
    "gemini": GoogleModel,
}


def adapter(row, stream):
    settings = {"extra_body": row.body} if row.settings is None and row.body else row.settings
    agent = Agent(
        MODELS[row.api.name](row.model),
        instructions=TEXT,
        model_settings=settings,
        capabilities=[NativeTool(tool) for tool in row.tools],
    )
    return PydanticAgent(agent, stream=stream)


def gateway(row, stream):
    api = replace(row.api, model=row.model)

    async def work(http):
        (await api.ask(http, TEXT, stream=stream, **row.body)).raise_for_status()

    return agent_that(work)


each_path = pytest.mark.parametrize("path", [adapter, gateway])


@pytest.fixture
def provider(monkeypatch):
    """`provider(row)` starts the server that is every provider, at the address of its seller."""

    def start(row, **options):
        server = stack.enter_context(Provider(row, **options))
        for name in ("ANTHROPIC", "OPENAI", "GOOGLE"):
            monkeypatch.setenv(f"{name}_API_KEY", "scripted-key")
            monkeypatch.setenv(f"{name.replace('GOOGLE', 'GOOGLE_GEMINI')}_BASE_URL", server.url)
        here = re.escape(server.url)
        moved = [replace(p, api_pattern=here) if p.id == row.seller else p for p in data.providers]
        set_custom_snapshot(DataSnapshot(moved, from_auto_update=False))
        return server

    with ExitStack() as stack:
        stack.callback(set_custom_snapshot, None)
        yield start


async def chat_until_spent(thread, **budget):
    await thread.set_goal("Ship it", drive="scheduled", **budget)
    for _ in range(100):
        await thread.user_turn("Go on.")
        state = await anext(s async for s in thread.watch() if s.goal.stopped or not s.messages)
        if state.goal.stopped:
            return state.goal
    raise AssertionError("The budget was never spent.")


@each_row
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_a_reply_is_charged_at_its_bill_on_both_paths(row, stream, provider, thread, serve):
    server = provider(row)
    for path in (adapter, gateway):
        async with serve(path(row, stream)):
            await thread.say("Hello.")
    ours, theirs = (turn.usage for turn in (await thread.state()).turns)
    assert ours.model_copy(update={"seconds": theirs.seconds}) == theirs
    assert (ours.requests, ours.tokens, ours.estimated_tokens) == (1, server.tokens / 2, 0)
    if row.guessed:
        assert ours.cost >= server.dollars / 2 and ours.estimated_cost
    else:
        assert (ours.cost, ours.estimated_cost) == (pytest.approx(server.dollars / 2), 0)


@each_row
@each_path
async def test_a_budget_holds_against_a_model_that_takes_all_it_may(
    row, path, provider, goals, thread, serve
):
    server, budget = provider(row, greedy=True), 0.02 if row.seller == "deepseek" else 0.5
    async with serve(path(row, stream=False)):
        goal = await chat_until_spent(thread, cost_budget=budget)
    assert goal.status == "budget_limited", goal.halt
    assert 0.3 * budget < server.dollars <= 1.01 * budget
    assert goal.cost_used >= server.dollars - 1e-6 and goal.tokens_used == server.tokens


@each_path
async def test_an_accounts_dearer_default_is_allowed_for_once_it_shows(
    path, provider, thread, serve
):
    def reply(n):
        return chat(n) | {"service_tier": "priority"}

    row = Row("", CHAT, "gpt-5", reply, lambda n: at(n, 2.5, 20))
    server = provider(row, greedy=True)
    async with serve(path(row, stream=False)):
        goal = await chat_until_spent(thread, cost_budget=1)
    assert goal.cost_used == pytest.approx(server.dollars) and 0.9 < server.dollars <= 1


async def test_a_model_that_refuses_a_cap_is_sent_none(provider, thread, serve):
    server = provider(row := next(row for row in ROWS if row.api is RESPONSES))
    profile = {"openai_unsupported_model_settings": ("max_tokens",)}
    async with serve(Agent(OpenAIResponsesModel(row.model, profile=profile))):
        await thread.set_goal("Ship it", cost_budget=1, max_turns=1)
        goal = await thread.wait()
    assert goal.cost_used == pytest.approx(server.dollars)
    assert not any("max_output_tokens" in body for body in server.bodies)


@pytest.mark.parametrize(
    ("path", "api", "tool", "name"),
    [
        (adapter, MESSAGES, CodeExecutionTool(), "code_execution"),
        (adapter, RESPONSES, ImageGenerationTool(), "image_generation"),
        (gateway, MESSAGES, {"type": "code_execution_20260120"}, "code_execution"),
        (gateway, RESPONSES, {"type": "code_interpreter"}, "code_interpreter"),
        (gateway, RESPONSES, {"type": "shell", "environment": {"type": "container_auto"}}, "shell"),
        (gateway, GEMINI, {"googleMaps": {}}, "googleMaps"),
    ],
)
async def test_a_tool_that_cannot_be_counted_is_refused_by_name(
    path, api, tool, name, provider, thread, serve
):
    row = next(row for row in ROWS if row.api is api)
    row = replace(row, body={"tools": [tool]}, settings={}, tools=[tool])
    server = provider(row)
    async with serve(path(row, stream=False)):
        await thread.set_goal("Ship it", cost_budget=5)
        goal = await thread.wait()
    assert goal.phase == "error" and f"the tool {name}" in goal.halt.detail and not server.bodies
