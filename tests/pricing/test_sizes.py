"""What a request only names, and files whose tokens their bytes do not show."""

import base64
import io
import wave

import pytest
from pydantic_ai import Agent, BinaryContent
from pydantic_ai.messages import ModelRequest, UserPromptPart

from tests.support.gateway import CHAT, RESPONSES, agent_that, provider  # noqa: F401
from threadgoal.agents.pydantic.estimates import message_tokens
from threadgoal.display import words
from threadgoal.gateway.anchors import Anchors
from threadgoal.pricing.sizes import weigh

# ruff: noqa: F811

pytestmark = pytest.mark.in_memory


def sound(seconds):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((1, 1, 8000, 0, "NONE", ""))
        writer.writeframes(b"\xff" * 8000 * seconds)
    return file.getvalue()


def video(seconds):
    """The header of an MP4 file, which is all that states its length."""

    def box(name, content):
        return (len(content) + 8).to_bytes(4) + name + content

    header = bytes(12) + (1000).to_bytes(4) + (1000 * seconds).to_bytes(4) + bytes(80)
    return box(b"ftyp", b"isom" + bytes(4)) + box(b"moov", box(b"mvhd", header)) + bytes(200)


@pytest.mark.parametrize(
    ("model", "media_type", "data", "billed"),
    [
        ("gemini-3.5-flash", "audio/wav", lambda: sound(600), 600 * 32),
        ("gemini-3.5-flash", "video/mp4", lambda: video(600), 600 * 300),
        ("gemini-3.5-flash", "audio/ogg", lambda: bytes(600 * 750), 600 * 32),  # 6 kbit/s
        ("gpt-4o-mini", "image/png", lambda: b"PNG", 48_169),
    ],
)
def test_a_file_is_sized_at_no_less_than_its_bill_on_both_paths(model, media_type, data, billed):
    inline = {"mimeType": media_type, "data": base64.urlsafe_b64encode(data()).decode()}
    asked = ModelRequest([UserPromptPart([BinaryContent(data(), media_type=media_type)])])
    through_gateway = Anchors(model).size({"contents": [{"parts": [{"inlineData": inline}]}]})
    for tokens in (through_gateway.tokens, message_tokens([asked], model)):
        assert billed <= tokens < 1.5 * billed


def test_only_the_model_that_counts_images_high_has_them_sized_so():
    image = {"type": "image_url", "image_url": {"url": "https://example.com/heron.png"}}
    assert (weigh(image, "gpt-4o-mini-2024-07-18"), weigh(image, "gpt-4o")) == (48_170, 5001)


@pytest.fixture
def play(thread, serve):
    async def play(agent, **budget):
        async with serve(agent):
            await thread.set_goal("Ship it", max_turns=1, **budget)
            return await thread.wait()

    return play


@pytest.mark.parametrize("kind", [{"type": "item_reference"}, {}, {"type": "reasoning"}], ids=str)
async def test_an_item_that_is_sent_by_its_id_is_sized_by_the_reply_it_came_in(
    kind, provider, play
):
    model = provider("word " * 8000, "Heron.")

    async def work(http):
        [item] = (await RESPONSES.ask(http)).json()["output"]
        await RESPONSES.ask(http, input=[{**kind, "id": item["id"]}])

    await play(agent_that(work), token_budget=25_000)
    assert 4000 < model.requests[1].max_output < 5000
    assert not any(path.endswith("input_tokens") for path in model.paths)


@pytest.mark.parametrize(("counted", "sent"), [('{"input_tokens": 20000}', [4]), ("{}", [])])
async def test_an_unknown_item_is_counted_by_the_provider_or_may_fill_the_window(
    counted, sent, provider, play, monkeypatch
):
    model = provider("Heron.")
    send = model.RequestHandlerClass._send

    def count(handler, status, text, headers=None):
        send(handler, status, counted if "input_tokens" in handler.path else text, headers)

    monkeypatch.setattr(model.RequestHandlerClass, "_send", count)
    items = [{"type": "item_reference", "id": "msg_old"}]
    await play(agent_that(lambda http: RESPONSES.ask(http, input=items)), token_budget=25_000)
    assert [request.max_output // 1000 for request in model.requests] == sent


async def test_a_stored_prompt_is_sized_as_a_linked_file_until_it_is_counted(provider, play):
    model = provider("Heron.")

    async def work(http):
        for _ in range(2):
            await RESPONSES.ask(http, prompt={"id": "pmpt_1"})

    await play(agent_that(work), token_budget=100_000)
    assert [request.max_output // 1000 for request in model.requests] == [9, 32]


@pytest.mark.parametrize(
    "settings",
    [{"extra_body": {"prompt": {"id": "pmpt_1"}}}, {"openai_previous_response_id": "resp_1"}],
    ids=["a prompt", "a response"],
)
async def test_so_is_what_a_pydantic_ai_agent_only_names(settings, provider, play):
    model = provider("Heron.")
    goal = await play(Agent("openai:gpt-5", model_settings=settings), token_budget=50_000)
    assert (goal.status, model.requests) == ("budget_limited", [])


async def test_a_model_with_no_price_is_not_shown_as_free(provider, play):
    provider("Heron.")
    agent = agent_that(lambda http: CHAT.ask(http, model="deepseek-v4-pro"))
    _, (_, cost, _), _ = words.spend(await play(agent, token_budget=9000))
    assert cost == "none known"
