"""The model gateway, as a function agent uses it."""

import asyncio
import gzip
import json
import threading

import httpx2
import pytest
from genai_prices import Usage, calc_price

from tests.support.gateway import (
    APIS,
    CHAT,
    GEMINI,
    MESSAGES,
    RESPONSES,
    agent_that,
    client_for,
    provider,  # noqa: F401
)
from tests.support.harness import free_port, until
from tests.support.model_server import Drop, Fail, Overloaded, Say
from threadgoal import Permanent, Settings, Transient, TurnResult, Unusable

# ruff: noqa: F811

pytestmark = pytest.mark.in_memory
each_api = pytest.mark.parametrize("api", APIS, ids=lambda api: api.name)

ENDLESS = "word " * 100_000
LONG = "word " * 4000
"""The scripted model bills 5,000 tokens for this."""


@pytest.fixture
def play(thread, serve):
    """Runs one turn of an agent that awaits `work(http)`, and returns the goal."""

    async def play(work, settings=None, **limits):
        async with serve(agent_that(work), settings=settings or Settings()):
            await thread.set_goal("Ship it", max_turns=1, **limits)
            return await thread.wait()

    return play


@pytest.fixture
def ask(play):
    """Runs a turn that sends one request, and returns its response and the goal."""

    async def ask(send, **limits):
        responses = []

        async def work(http):
            responses.append(await send(http))

        goal = await play(work, **limits)
        assert responses, goal.halt
        return responses[0], goal

    return ask


def listed_price(api, usage, **context):
    counts = Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cached_tokens,
    )
    found = calc_price(counts, api.model, provider_id=api.provider, price_context=context)
    return pytest.approx(float(found.total_price))


@each_api
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
async def test_a_request_is_charged_at_the_providers_figures(api, stream, provider, ask, thread):
    model = provider(Say("Heron.", thinking="It is a bird."))
    response, goal = await ask(lambda http: api.ask(http, LONG, stream=stream), cost_budget=50)
    assert response.status_code == 200 and "Her" in response.text
    assert (goal.tokens_used, goal.usage.estimated_tokens) == (model.bill, 0)
    assert goal.cost_used == listed_price(api, goal.usage)
    assert goal.usage.cached_tokens == (goal.usage.input_tokens // 2 if api is MESSAGES else 0)
    headers = str(model.requests[0].headers)
    assert "scripted-key" in headers and "threadgoal-" not in headers
    entries = await thread.messages(kinds=["request", "response"])
    assert [entry.kind for entry in entries] == ["request", "response"]
    assert not any(entry.text or entry.data for entry in entries)


async def test_geminis_stream_as_one_array_is_charged(provider, ask):
    model, (path, body) = provider("Heron."), GEMINI.request(["Hello."], stream=True)
    response, goal = await ask(lambda http: http.post(path.removesuffix("?alt=sse"), json=body))
    assert len(response.json()) == 2
    assert (goal.tokens_used, goal.usage.estimated_tokens) == (model.bill, 0)


@each_api
@pytest.mark.parametrize("budget", [{"token_budget": 6000}, {"cost_budget": 0.05}], ids=str)
async def test_an_endless_answer_is_capped_at_the_budget(api, budget, provider, play):
    model = provider(ENDLESS)

    async def work(http):
        while True:
            await api.ask(http, stream=True)

    goal = await play(work, **budget)
    [limit], spent = budget.values(), goal.cost_used if "cost_budget" in budget else model.bill
    assert (goal.status, goal.tokens_used) == ("budget_limited", model.bill)
    assert 0.98 * limit < spent <= limit


@each_api
async def test_a_growing_conversation_leaves_less_than_one_request_unspent(api, provider, play):
    model, texts = provider("Go on."), ["{'ID': 1234567890}," * 400]  # estimated 3 times too high

    async def work(http):
        while True:
            await api.ask(http, *texts)
            texts.append(f"Step {len(texts)}.")

    goal = await play(work, token_budget=30_000)
    assert goal.status == "budget_limited"
    assert 0 <= 30_000 - model.bill < model.requests[-1].billed + 200


async def test_a_request_that_does_not_fit_is_never_sent(provider, play):
    model = provider("Hello.")
    goal = await play(lambda http: CHAT.ask(http, LONG), token_budget=1000)
    assert (goal.status, goal.tokens_used, model.requests) == ("budget_limited", 0, [])


async def test_parallel_requests_share_the_budget(provider, play):
    model = provider(ENDLESS)

    async def work(http):
        await asyncio.gather(*(MESSAGES.ask(http, max_tokens=9000) for _ in range(8)))

    goal = await play(work, token_budget=30_000)
    assert goal.status == "budget_limited"
    assert 29_700 < goal.tokens_used == model.bill <= 30_000


async def test_parallel_requests_that_fit_run_together(provider, play):
    all_there = threading.Barrier(4, timeout=20)
    model = provider(lambda request: f"Number {all_there.wait()}.")
    goal = await play(lambda http: asyncio.gather(*(api.ask(http) for api in APIS)))
    assert (goal.usage.requests, goal.tokens_used) == (4, model.bill)


async def test_several_answers_share_the_cap(provider, ask):
    model = provider("Hello.")
    await ask(lambda http: CHAT.ask(http, n=4, max_tokens=3000), token_budget=4000)
    assert 900 < model.requests[0].body["max_tokens"] < 1000


async def test_a_thinking_budget_is_lowered_with_the_cap(provider, play):
    model = provider("Hello.")

    async def work(http):
        await MESSAGES.ask(http, thinking={"type": "enabled", "budget_tokens": 31_999})
        await GEMINI.ask(http, generation_config={"thinking_config": {"thinking_budget": 8192}})

    await play(work, token_budget=5000)
    claude, gemini = model.requests[0].body, model.requests[1].body["sent"]["generationConfig"]
    assert 1024 <= claude["thinking"]["budget_tokens"] < claude["max_tokens"] < 5000
    assert gemini["thinkingConfig"]["thinkingBudget"] < gemini["maxOutputTokens"] < 5000


async def test_a_budget_too_small_for_any_thinking_is_spent(provider, play):
    model, thinking = provider("Hello."), {"type": "enabled", "budget_tokens": 2000}
    goal = await play(lambda http: MESSAGES.ask(http, thinking=thinking), token_budget=1000)
    assert (goal.status, goal.tokens_used, model.requests) == ("budget_limited", 0, [])


async def test_a_model_with_no_price_halts_a_goal_with_a_cost_budget(provider, play):
    model = provider("Hello.")

    async def work(http):
        while True:
            await asyncio.gather(CHAT.ask(http, model="unlisted"), return_exceptions=True)

    goal = await play(work, cost_budget=1)
    assert goal.phase == "error" and "no known price" in goal.halt.detail and not model.requests
    assert "base URL" in goal.halt.detail


@each_api
async def test_a_rejection_is_passed_on_and_free(api, provider, ask):
    provider(Fail(429, "Slow down, scripted-key.", headers={"retry-after": "7"}))
    response, goal = await ask(api.ask)
    assert (response.status_code, response.headers["retry-after"]) == (429, "7")
    assert response.json()["error"]["message"] == "Slow down, [key]."
    assert (goal.tokens_used, goal.cost_used) == (0, 0)


async def test_an_error_as_a_streams_first_event_is_free(provider, ask):
    provider(Overloaded())
    response, goal = await ask(lambda http: MESSAGES.ask(http, LONG, stream=True))
    assert "overloaded_error" in response.text and goal.tokens_used == 0


async def test_a_provider_that_cannot_be_reached_is_free(provider, ask, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{free_port()}/v1")
    response, goal = await ask(CHAT.ask)
    assert (response.status_code, goal.tokens_used) == (502, 0)


async def test_a_request_that_got_no_answer_is_charged_at_the_most(provider, ask):
    provider(Drop())
    response, goal = await ask(lambda http: CHAT.ask(http, LONG))
    assert response.status_code == 502 and goal.tokens_used == goal.usage.estimated_tokens > 204_000


async def test_the_providers_error_decides_whether_a_failed_agent_is_retried(provider, play):
    model = provider(*[Fail(503)] * 5, Fail(401, "Bad key."))

    async def work(http):
        (await CHAT.ask(http)).raise_for_status()

    goal = await play(work)
    assert goal.phase == "error" and "Bad key." in goal.halt.detail and len(model.requests) == 6


async def test_a_whole_answer_that_nobody_waits_for_is_charged_exactly(provider, play, thread):
    hung_up = threading.Event()
    model = provider(lambda request: hung_up.wait(30) and LONG)

    async def work(http):
        asking = asyncio.create_task(CHAT.ask(http))
        await until(lambda: model.requests)
        asking.cancel()
        await asyncio.wait([asking])
        hung_up.set()
        await until(lambda: thread.messages(kinds=["response"]))

    goal = await play(work)
    assert (goal.tokens_used, goal.usage.estimated_tokens) == (model.bill, 0)


@pytest.mark.parametrize("asked", [False, True])
async def test_a_chat_stream_shows_its_usage_only_if_the_agent_asked(asked, provider, ask):
    model, options = (
        provider("Hello."),
        {"stream_options": {"include_usage": True}} if asked else {},
    )
    response, goal = await ask(lambda http: CHAT.ask(http, stream=True, **options))
    assert model.requests[0].body["stream_options"] == {"include_usage": True}
    assert ("prompt_tokens" in response.text) == asked and goal.tokens_used == model.bill


@pytest.mark.parametrize(("model", "output"), [("gpt-5", 32_000), ("unlisted", 6000)])
async def test_an_answer_with_no_usage_is_charged_at_its_cap_if_it_has_a_price(
    model, output, provider, ask
):
    provider(Say(LONG, usage=False))
    _, goal = await ask(lambda http: CHAT.ask(http, model=model), token_budget=100_000)
    assert goal.tokens_used == goal.usage.estimated_tokens == pytest.approx(output, abs=1000)


async def test_compressed_bodies_are_read_both_ways(provider, ask, monkeypatch):
    model, (path, body) = provider("Heron."), CHAT.request(["Hello."])

    def send_compressed(handler, status, text, headers=None):
        handler.send_response(status)
        handler.send_header("content-encoding", "gzip")
        handler.send_header("content-length", len(data := gzip.compress(text.encode())))
        handler.end_headers()
        handler.wfile.write(data)

    monkeypatch.setattr(model.RequestHandlerClass, "_send", send_compressed)
    sent = {"content": gzip.compress(json.dumps(body).encode())}
    response, goal = await ask(
        lambda http: http.post(path, headers={"content-encoding": "gzip"}, **sent)
    )
    assert "Heron." in response.text
    assert (goal.tokens_used, goal.usage.estimated_tokens) == (model.bill, 0)


async def test_free_calls_pass_and_what_cannot_be_metered_is_refused(provider, play, monkeypatch):
    model, statuses = provider("Hello."), []
    handler = model.RequestHandlerClass
    monkeypatch.setattr(handler, "do_DELETE", handler.do_GET, raising=False)
    calls = [
        ("GET", "/openai/v1/models", None, 200),
        ("GET", "/anthropic/v1/models?limit=5", None, 200),
        ("POST", "/anthropic/messages/count_tokens", {}, 200),
        ("POST", "/gemini/v1beta/models/gemini-2.5-pro:countTokens", {}, 200),
        ("GET", "/openai/v1/responses/resp_1", None, 200),
        ("GET", "/openai/v1/responses/resp_1/input_items", None, 200),
        ("DELETE", "/openai/v1/responses/resp_1", None, 200),
        ("POST", "/openai/v1/embeddings", {"input": LONG}, 403),
        ("POST", "/anthropic/v1/messages/batches", {}, 403),
        ("GET", "/openai/v1/files", None, 403),
        ("POST", "/openai/v1/responses", {"background": True}, 403),
        ("POST", "/openai/v1/responses", [], 400),
        ("POST", "/anthropic/v1/messages", {"max_tokens": "many"}, 400),
        ("POST", "/v1/messages", {}, 404),
    ]

    async def work(http):
        for method, path, body, _ in calls:
            statuses.append((await http.request(method, path, json=body)).status_code)
        monkeypatch.delenv("GEMINI_API_KEY")
        statuses.append((await GEMINI.ask(http)).json()["error"]["message"])

    goal = await play(work)
    assert statuses.pop() == "threadgoal: The worker has no GEMINI_API_KEY."
    assert statuses == [status for *_, status in calls]
    assert model.paths[1:3] == ["/v1/models?limit=5", "/v1/messages/count_tokens"]
    assert (len(model.paths), goal.tokens_used) == (7, 0)


async def test_the_token_dies_with_the_turn(provider, thread, serve):
    model, gateways, statuses = provider("Hello."), [], []

    async def agent(turn):
        async with turn.gateway() as gateway, client_for(gateway) as http:
            gateways.append(gateway)
            http.headers["authorization"] = f"Bearer {gateways[0].token}"
            statuses.append((await CHAT.ask(http)).status_code)
        return TurnResult(made_progress=True)

    async with serve(agent):
        await thread.set_goal("Ship it", max_turns=2)
        await thread.wait()
    assert (statuses, len(model.requests)) == ([200, 401], 1)
    assert "scripted-key" not in str(gateways[0].env)
    with pytest.raises(httpx2.ConnectError):
        async with client_for(gateways[1]) as http:
            await CHAT.ask(http)


async def test_the_gateway_sends_the_workers_custom_headers_in_the_agents_place(
    provider, thread, serve, monkeypatch
):
    model, seen = provider(Fail(401, "Unknown key other-key.")), []
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Api-Key: other-key\nx-team: a, b")

    async def agent(turn):
        async with turn.gateway() as gateway, client_for(gateway) as http:
            seen.extend([gateway.env["ANTHROPIC_CUSTOM_HEADERS"], (await MESSAGES.ask(http)).text])
        return TurnResult()

    async with serve(agent):
        await thread.say("Hello.")
    headers = model.requests[0].headers
    assert (headers.get_all("x-api-key"), headers["x-team"]) == (["other-key"], "a, b")
    assert seen[0] == "" and "Unknown key [key]." in seen[1]


async def test_a_key_in_the_query_is_not_passed_on(provider, ask):
    model, (path, body) = provider("Hello."), GEMINI.request(["Hello."], stream=True)

    def send(http):
        token = http.headers.pop("authorization").split()[1]
        return http.post(f"{path}&key={token}", json=body)

    response, _ = await ask(send)
    assert response.status_code == 200 and model.paths == [path.removeprefix("/gemini")]


async def test_a_bearer_token_of_the_workers_stands_for_its_key(provider, ask, monkeypatch):
    model = provider("Hello.")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "scripted-token")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{model.url}/v1/")
    await ask(MESSAGES.ask)
    assert model.requests[0].headers["authorization"] == "Bearer scripted-token"
    assert model.paths == ["/v1/messages?beta=true"]


@pytest.mark.parametrize("stream", [False, True])
async def test_a_key_that_the_provider_quotes_in_a_success_is_redacted(
    stream, provider, ask, thread, monkeypatch
):
    handler = provider("Hello.").RequestHandlerClass
    send, error = handler._send, json.dumps({"error": {"message": "Revoked: scripted-key"}})
    sent = (f"data: {error}\n\n", {"content-type": "text/event-stream"}) if stream else (error,)
    monkeypatch.setattr(handler, "_send", lambda self, *scripted: send(self, 200, *sent))
    response, _ = await ask(lambda http: CHAT.ask(http, stream=stream))
    assert "Revoked: [key]" in response.text
    assert [entry.text for entry in await thread.messages(kinds=["response"])] == ["Revoked: [key]"]


@pytest.mark.parametrize(("key", "shown"), [("ollama", "ollama"), ("sk-" + "x" * 40, "[key]")])
async def test_an_answer_loses_a_secret_key_but_not_a_word(key, shown, provider, ask, monkeypatch):
    provider(f"Run {key} now.")
    monkeypatch.setenv("OPENAI_API_KEY", key)
    response, _ = await ask(CHAT.ask)
    assert f"Run {shown} now." in response.text


async def test_a_request_that_only_warms_the_cache_keeps_its_cap_of_zero(provider, ask):
    model = provider("")
    await ask(lambda http: MESSAGES.ask(http, max_tokens=0), cost_budget=0.5)
    assert model.requests[0].body["max_tokens"] == 0


@pytest.mark.parametrize(
    ("model", "given", "sent"),
    [
        ("gpt-5", {}, {"max_completion_tokens"}),
        ("qwen3:8b", {}, {"max_tokens"}),
        ("qwen3:8b", {"max_completion_tokens": 500}, {"max_tokens", "max_completion_tokens"}),
    ],
)
async def test_a_cap_goes_in_the_field_that_the_server_reads(model, given, sent, provider, ask):
    server = provider("Hello.")
    await ask(lambda http: CHAT.ask(http, model=model, **given), token_budget=5000)
    caps = {name: cap for name, cap in server.requests[0].body.items() if name.startswith("max_")}
    assert caps.keys() == sent and all(cap < 5000 for cap in caps.values())


async def test_a_conversation_is_sized_by_what_it_holds(provider, play):
    model, caps = provider("Hello."), []

    async def work(http):
        made = (await http.post("/openai/v1/conversations", json={})).json()["id"]
        for conversation in (made, {"id": "conv_from_elsewhere"}):
            await RESPONSES.ask(http, "hi", conversation=conversation)
        items = {"items": [{"role": "user", "content": LONG}]}
        await http.post(f"/openai/v1/conversations/{made}/items", json=items)
        await RESPONSES.ask(http, "hi", conversation=made)
        caps.extend(request.max_output for request in model.requests)

    await play(work, token_budget=10_000)
    assert [cap // 1000 for cap in caps] == [9, 9, 3]
    assert sum(path.endswith("input_tokens") for path in model.paths) == 1


async def test_a_context_that_the_provider_cannot_count_may_fill_the_window(provider, play):
    model = provider("Hello.")

    async def work(http):
        await GEMINI.ask(http, stream=True, cachedContent="cachedContents/1")
        await MESSAGES.ask(http, thread={"type": "continue", "previous_message_id": "msg_1"})

    goal = await play(work, token_budget=500_000)
    assert (goal.status, len(model.requests)) == ("budget_limited", 1)
    assert model.paths[0].endswith(":countTokens")


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ({"code": "server_error", "message": "Try again."}, Transient),
        ({"code": "insufficient_quota", "message": "You exceeded your quota."}, Permanent),
        ({"code": "invalid_prompt", "message": "Your prompt was flagged."}, Unusable),
    ],
)
async def test_an_error_inside_a_stream_is_told_apart_too(
    error, kind, provider, thread, serve, monkeypatch
):
    handler, found = provider("Hello.").RequestHandlerClass, []
    send, event = handler._send, {"type": "response.failed", "response": {"error": error}}
    sent = (f"data: {json.dumps(event)}\n\n", {"content-type": "text/event-stream"})
    monkeypatch.setattr(handler, "_send", lambda self, *scripted: send(self, 200, *sent))

    async def agent(turn):
        async with turn.gateway() as gateway, client_for(gateway) as http:
            result = {"type": "function_call_output", "call_id": "1", "output": "A page."}
            await RESPONSES.ask(http, stream=True, input=[result])
        found.append(type(gateway.failure()))
        return TurnResult()

    async with serve(agent):
        await thread.say("Hello.")
    assert found == [kind]


async def test_a_compaction_is_passed_on_as_it_is_and_charged(provider, ask):
    model, (path, body) = provider("In short."), RESPONSES.request([LONG])
    response, goal = await ask(lambda http: http.post(f"{path}/compact", json=body), cost_budget=1)
    assert response.status_code == 200 and model.requests[0].body["sent"] == body
    assert (goal.tokens_used, goal.usage.estimated_tokens) == (model.bill, 0)


async def test_a_search_that_the_budget_cannot_pay_for_is_left_out(provider, ask):
    model, tools = provider("Hello."), [{"type": "web_search"}]
    await ask(lambda http: RESPONSES.ask(http, tools=tools), token_budget=5000)
    assert model.requests[0].body["sent"]["tools"] == []
