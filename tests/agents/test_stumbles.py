"""A model's mistakes, and a provider's, cost a goal a request or two and not its life."""

import asyncio
import json
import random
import re

import pytest
from pydantic_ai import Agent

from tests.support.agents import DONE, working
from tests.support.model_server import Fail, Say, call
from threadgoal import Settings, command_check
from threadgoal.agents.pydantic import PydanticAgent
from threadgoal.agents.pydantic.builtin import builtin_agent

pytestmark = pytest.mark.in_memory

FORMATS = ["openai", "anthropic"]
WRITE = call("write_file", path="notes.md", content="v2")
STUMBLES = {
    "text only": (Say("I'll start by looking at the test."), "without doing any new work"),
    "empty": (Say(), "It was empty"),
    "cut": (Say(calls=[("write_file", '{"path": "cut.md", "content": "v')], cut=True), "smaller"),
    "cut thought": (Say(thinking="Let me see", cut=True), "Think less"),
    "malformed": (Say(calls=[("write_file", "{path: notes.md}")]), "write_file"),
    "typed out": (Say('{"name": "write_file", "arguments": {"path": "a"}}'), "call as text"),
    "misnamed": (call("writeFile", path="notes.md"), "Unknown tool"),
}


def is_summary(request):
    return "Summarize this transcript" in request.tail


@pytest.fixture
def play(thread, serve, tmp_path):
    """Runs a goal with the built-in agent, and returns the last state."""

    async def play(model, check="test -s notes.md", settings=None, **terms):
        check = check and command_check(check, tmp_path)
        async with serve(builtin_agent(model, tmp_path), check=check, settings=settings):
            await thread.set_goal("Write the release notes", **terms)
            await thread.wait()
            return await thread.state()

    return play


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("stumble", STUMBLES)
async def test_a_stumble_gets_a_reminder_inside_the_turn(play, scripted, tmp_path, kind, stumble):
    step, told = STUMBLES[stumble]
    model = scripted(step, step, WRITE, DONE, "Done.")
    state = await play(getattr(model, kind)())
    assert (state.goal.verified_by, len(state.turns), len(model.requests)) == ("check", 1, 5)
    assert told in model.requests[1].tail and state.goal.tokens_used == model.bill
    assert not (tmp_path / "cut.md").exists() and not model.complaints


@pytest.mark.parametrize("stumble", STUMBLES)
async def test_a_third_stumble_in_a_row_halts_and_names_the_cause(play, scripted, stumble):
    step, told = STUMBLES[stumble]
    model = scripted(step)
    goal = (await play(model.openai())).goal
    assert (goal.phase, goal.turns_used, len(model.requests)) == ("no_progress", 1, 3)
    cause = step.text if stumble == "text only" else told
    assert cause in goal.halt.detail and "max_tokens" not in goal.halt.detail


async def test_a_halt_after_some_work_says_that_the_check_still_fails(play, scripted):
    model = scripted(call("write_file", path="draft.md", content="v1"), "Hm.")
    goal = (await play(model.openai())).goal
    assert goal.phase == "no_progress" and "The check still fails" in goal.halt.detail


async def test_a_cut_call_is_not_run_even_if_its_arguments_are_valid(play, scripted, tmp_path):
    half = Say(calls=[("write_file", {"path": "half.md", "content": "ha"})], cut=True)
    state = await play(scripted(half, WRITE, DONE, "Done.").anthropic())
    assert state.goal.status == "complete" and not (tmp_path / "half.md").exists()


async def test_repeating_an_earlier_turns_call_is_no_work_and_gets_a_reminder(play, scripted):
    look = call("list_directory")
    model = scripted(look, "Hm.", look, "Hm.", WRITE, DONE, "Done.")
    assert (await play(model.openai())).goal.status == "complete"


async def test_reading_the_goal_between_words_does_not_renew_the_reminders(play, scripted):
    model = scripted(*[call("goal_get"), "Thinking."] * 20)
    goal = (await play(model.openai(), token_budget=10**6)).goal
    assert (goal.phase, len(model.requests)) == ("no_progress", 6)


async def test_a_message_is_answered_after_an_empty_response(thread, serve, scripted):
    async with serve(Agent(scripted(Say(), "Hello.").openai())):
        assert await thread.say("hi") == "Hello."
    assert [entry.text for entry in await thread.messages()] == ["hi", "Hello."]


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("count", [4, pytest.param(50, marks=pytest.mark.slow)])
async def test_fifty_goals_finish_through_random_stumbles(
    goals, serve, scripted, tmp_path, kind, count
):
    def plan(seed):
        rng, name = random.Random(f"{kind} {seed}"), f"{seed}.md"
        items = [{"content": "Write it", "status": s} for s in ("pending", "completed")]
        steps = [
            call("todo", todos=items[:1]),
            call("write_file", path=name, content="v1"),
            call("edit_file", path=name, old_text="v1", new_text="v2"),
            call("todo", todos=items[1:]),
            DONE,
        ]
        for step in steps:
            yield from (rng.choice([*STUMBLES.values()])[0] for _ in range(rng.randrange(3)))
            yield step
        while True:
            yield rng.choice([*STUMBLES.values()])[0]

    plans = {seed: plan(seed) for seed in range(count)}
    model = scripted(lambda request: next(plans[int(re.search(r"Run (\d+)", request.text)[1])]))
    slots = asyncio.Semaphore(4)

    async def one(seed):
        async with slots:
            thread = goals.thread(f"{goals.task_queue}-{seed}")
            await thread.set_goal(f"Run {seed}")
            return await thread.wait()

    def check(goal):
        return (tmp_path / f"{goal.objective[4:]}.md").read_text() == "v2"

    async with serve(builtin_agent(getattr(model, kind)(), tmp_path), check=check):
        ended = await asyncio.gather(*map(one, plans))
    assert [(goal.objective, goal.halt) for goal in ended if goal.verified_by != "check"] == []
    assert not model.complaints and sum(goal.tokens_used for goal in ended) == model.bill


async def test_a_stream_that_the_client_opened_unasked_and_that_broke_off_is_asked_again(
    thread, serve, scripted
):
    model = scripted(Say("I will now", broken_off=True), "The whole answer.")
    async with serve(Agent(model.anthropic(), model_settings={"max_tokens": 64_000})):
        assert await thread.say("hi") == "The whole answer."
    assert model.requests[0].body["stream"]


async def test_thinking_that_the_budget_cut_is_left_out_after_a_raise(thread, serve, scripted):
    model = scripted(Say("Soon.", thinking="hm " * 20_000), DONE, "Done.")
    async with serve(Agent(model.anthropic())):
        await thread.set_goal("Ship it", token_budget=5000)
        assert (await thread.wait()).status == "budget_limited"
        await thread.amend(token_budget=100_000)
        assert (await thread.wait()).status == "complete"
    assert "hm hm" not in json.dumps(model.requests[-1].body) and not model.complaints


async def test_a_request_over_the_rate_limit_by_itself_is_compacted_below_it(
    thread, serve, scripted
):
    steps, refused = [call("work")] * 14 + [DONE], []

    def script(request):
        if (tokens := model.input_tokens(request)) > 9000:
            refused.append(request)
            cause = "Request too large for gpt on tokens per min (TPM): Limit 9000, Requested"
            return Fail(429, f"{cause} {tokens}. The input or output tokens must be reduced.")
        return "We were working." if is_summary(request) or not steps else steps.pop(0)

    model = scripted(script)
    async with serve(working(model.openai(), lambda n: f"{n} " + "word " * 1000)):
        await thread.set_goal("Ship it")
        assert (await thread.wait()).status == "complete"
    assert len(refused) == 1


@pytest.mark.slow
async def test_too_many_bytes_of_images_are_an_overflow(thread, play, scripted, tmp_path):
    for n in range(6):
        (tmp_path / f"{n}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes([n]) * 4_000_000)
    steps = [*(call("read_file", path=f"{n}.png") for n in range(6)), WRITE, DONE]

    def script(request):
        if len(json.dumps(request.body)) > 32_000_000:
            return Fail(413, "Request exceeds the maximum size")
        return "We looked." if is_summary(request) or not steps else steps.pop(0)

    model = scripted(script)
    assert (await play(model.anthropic())).goal.status == "complete"
    [summary] = await thread.messages(kinds=["summary"])
    assert "Read one at a time" in summary.data and "window" not in summary.numbers


async def test_an_output_cap_that_fills_a_small_window_is_lowered(play, scripted):
    steps = [WRITE, DONE, "Done."]

    def script(request):
        if request.max_output + model.input_tokens(request) <= 8192:
            return steps.pop(0)
        return Fail(
            400,
            f"This model's maximum context length is 8192 tokens. However, you requested "
            f"{request.max_output} output tokens and your prompt contains 4000 characters.",
        )

    model = scripted(script)
    assert (await play(model.openai(), token_budget=100_000)).goal.status == "complete"
    assert [request.max_output for request in model.requests] == [8192, 4096, 4096, 4096]


async def test_a_server_that_silently_drops_old_messages_is_noticed(thread, serve, scripted):
    steps, seen = [call("work")] * 12 + [DONE], []

    def script(request):
        messages = request.body["messages"]
        while model.input_tokens(request) > 4096:
            messages.remove(next(message for message in messages if message["role"] != "system"))
        if is_summary(request):
            return "We were working."
        seen.append("Ship the v2 release" in request.text)
        return steps.pop(0) if steps else "Done."

    model = scripted(script)
    async with serve(working(model.openai(), lambda n: f"{n} " + "word " * 600)):
        await thread.set_goal("Ship the v2 release")
        assert (await thread.wait()).status == "complete"
    summaries = await thread.messages(kinds=["summary"])
    assert all(seen) and len(summaries) >= 2 and summaries[0].numbers["window"] < 4096


async def test_a_stated_window_bounds_the_conversation_and_the_output(thread, serve, scripted):
    steps = [call("work")] * 12 + [DONE]
    model = scripted(lambda r: "We were working." if is_summary(r) or not steps else steps.pop(0))
    agent = working(model.anthropic(), lambda n: f"{n} " + "word " * 600)
    async with serve(agent, settings=Settings(context_window=6000)):
        await thread.set_goal("Ship it", token_budget=150_000)
        assert (await thread.wait()).status == "complete"
    assert max(request.billed for request in model.requests) < 6000
    assert {request.max_output for request in model.requests} == {1500}


async def test_a_long_request_timeout_reaches_the_providers_client(thread, serve, scripted):
    model = scripted("Hi.")
    async with serve(Agent(model.openai()), settings=Settings(request_timeout=3600)):
        await thread.say("hi")
    assert float(model.requests[0].headers["x-stainless-read-timeout"]) >= 3600


RULINGS = json.dumps({"rulings": [{"reason": "Shown.", "met": met} for met in (True, False)]})


@pytest.mark.parametrize(
    "answers",
    [
        [Say(f"Here it is:\n```json\n{RULINGS}\n```")],
        [Say(thinking=f"So: {RULINGS}")],
        [Say("The first holds, the second not."), Say("1. **MET**: Shown.\n2) NOT MET - Shown.")],
        [Say(thinking="Hard to say."), Say(thinking="1. MET: Shown.\n2. NOT MET: Shown.")],
    ],
)
async def test_a_judges_verdict_is_read_from_text_or_asked_for_again(
    thread, serve, scripted, answers
):
    judge = scripted(*answers)
    async with serve(Agent(scripted(DONE, "Done.").openai()), judge=judge.openai()):
        await thread.set_goal("Ship it", criteria=["Tagged", "Announced"], max_turns=1)
        await thread.wait()
        [turn] = (await thread.state()).turns
    assert turn.check_output == "Not met: Announced\n  Shown."
    assert len(judge.requests) == len(answers)


async def test_a_judge_that_never_rules_completes_nothing(thread, serve, scripted):
    judge = scripted("Looks good to me, all criteria are met.")
    async with serve(Agent(scripted(DONE, "Done.").openai()), judge=judge.openai()):
        await thread.set_goal("Ship it", criteria=["Tagged"])
        assert "no ruling" in (await thread.wait()).halt.detail


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", FORMATS)
async def test_a_lone_surrogate_is_replaced(thread, serve, scripted, kind, stream):
    model = scripted(Say("a \ud83d b", calls=[("work", {})]), "c \ud83d d", "Again.")
    async with serve(PydanticAgent(working(getattr(model, kind)()), stream=stream)):
        assert [await thread.say("hi"), await thread.say("hi")] == ["c ? d", "Again."]
    assert len(model.requests) == 3
