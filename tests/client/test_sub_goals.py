"""A goal splits its work among sub-goals, which spend from its limits."""

import asyncio
import json
import re

import pytest
from pydantic_ai import Agent

from tests.support.agents import DONE, finisher
from tests.support.harness import cli, roll_over, state_when, until
from tests.support.model_server import Say, call
from threadgoal import Kind, NoThread, Refused, Settings, TurnResult
from threadgoal.rules.budget import Price
from threadgoal.rules.goal import BUDGETS
from threadgoal.rules.state import Approval

both = pytest.mark.parametrize(
    "where", [pytest.param("memory", marks=pytest.mark.in_memory), "server"]
)


def fanning(count, child, heard=None, **terms):
    """The parent starts `count` sub-goals, and claims once they have all stopped."""

    async def agent(turn):
        if turn.goal.parent:
            return await child(turn)
        if heard is not None:
            heard.extend(turn.inbox)
        for number in range(count):
            await turn.spawn(f"Part {number}", **terms)
        await turn.call("goal_complete", {"evidence": "All done."})
        return TurnResult()

    return agent


def greedy(bill, pace=0):
    async def child(turn):
        while True:
            async with turn.request(200, max_output=1000) as request:
                await asyncio.sleep(pace)
                bill.append(request.used(200, min(100, request.max_output or 100)).tokens)

    return child


async def sleeper(turn):
    if "resumed" in turn.prompt:
        return await finisher(turn)
    await turn.call("goal_wait", {"event": "go"})
    return TurnResult(tokens=5)


async def all_are(thread, phase):
    def holds(state):
        return state.sub_goals and {each.phase for each in state.sub_goals} == {phase}

    return await state_when(thread, holds)


@both
async def test_a_model_fans_out_sleeps_and_reads_the_results(thread, serve, scripted, where):
    spawns = [("goal_spawn", {"objective": f"Price {n}", "kind": "research"}) for n in "ABA"]
    wrong = ("goal_spawn", {"objective": "Pay", "kind": "payments"})
    lead = scripted(Say(calls=[*spawns, wrong, *DONE.calls]), "Started.", DONE, "Done.")
    worker = scripted(call("final_result", response=1250))
    kinds = {"research": Kind(Agent(worker.openai(), output_type=int), settings=Settings())}
    async with serve(Agent(lead.openai()), kinds=kinds, settings=Settings(sub_goals=["research"])):
        await thread.set_goal("Rank them", token_budget=100_000)
        goal = await thread.wait()
        children = (await thread.state()).sub_goals
        assert await thread.sub_goal(children[0].name).result(int) == 1250
    assert (goal.phase, len(children), len(lead.requests)) == ("complete", 2, 4)
    assert "a kind from: research" in lead.requests[1].tail
    assert "have not finished" in lead.requests[1].tail
    assert lead.requests[2].tail.count('"result": 1250') == 2
    assert "goal_spawn" not in worker.requests[0].tools
    assert (goal.tokens_used, goal.turns_used, goal.lent) == (lead.bill + worker.bill, 4, {})


@pytest.mark.in_memory
async def test_the_model_cannot_spawn_unless_the_worker_says_so(thread, serve):
    async def agent(turn):
        return TurnResult(reply=(await turn.call("goal_spawn", {"objective": "Part"})).text)

    async with serve(agent):
        await thread.set_goal("Rank them")
        await thread.wait()
    state = await thread.state()
    assert "There is no tool" in state.turns[-1].reply and not state.sub_goals


@both
async def test_a_family_never_spends_more_than_the_parents_budget(thread, serve, where):
    bill = []

    async def agent(turn):
        if turn.goal.depth < 2 and not turn.sub_goals:
            for number in range(2):
                await turn.spawn(f"Part {number}")
            return TurnResult()
        if not turn.inbox or turn.number > 2:
            await greedy(bill)(turn)
        for each in turn.inbox:
            await turn.answer(each.name, "Go on.")
        return TurnResult()

    async with serve(agent):
        await thread.set_goal("Rank them", token_budget=8000, max_turns=500)
        goal = await thread.wait()
    assert goal.phase == "budget_limited" and 7000 < sum(bill) == goal.tokens_used <= 8000


@pytest.mark.in_memory
async def test_a_parent_that_ran_short_goes_on_with_what_comes_back(thread, serve):
    async def agent(turn):
        if turn.goal.parent:
            return await (finisher if turn.inbox else sleeper)(turn)
        if turn.messages and not turn.inbox:
            await greedy([])(turn)
        return await fanning(1, None)(turn)

    async with serve(agent):
        await thread.set_goal("Rank them", token_budget=2000)
        (child,) = (await thread.advance()).sub_goals
        await thread.user_turn("Work meanwhile.")
        goal = (await thread.advance()).goal
        assert (goal.phase, goal.lacking()) == ("waiting", "token_budget")
        await thread.sub_goal(child.name).emit("go")
        assert (await thread.wait()).phase == "complete"


@pytest.mark.in_memory
async def test_spawning_gains_no_turns_and_no_tokens_past_the_spend_limit(thread, serve):
    turns, bill = [], []

    async def agent(turn):
        turns.append(turn.goal.depth)
        for number in range(3):
            await turn.call("goal_spawn", {"objective": f"Part {turn.number}.{number}"})
        return TurnResult(made_progress=True)

    async with serve(agent, settings=Settings(sub_goals=True)):
        await thread.set_goal("Rank them", max_turns=60)
        goal = await thread.wait()
    assert goal.phase == "turn_limit" and goal.turns_used == len(turns) <= 60 and max(turns) == 2
    async with serve(fanning(4, greedy(bill)), settings=Settings(spend_limit=5000)):
        await thread.set_goal("Rank others")
        assert 2000 < (await thread.wait()).tokens_used == sum(bill) <= 5000


@pytest.mark.in_memory
async def test_a_goal_has_at_most_a_hundred_sub_goals(thread, serve):
    async def agent(turn):
        if turn.goal.parent or turn.inbox:
            return await finisher(turn)
        for number in range(100):
            await turn.spawn(f"Part {number}")
        with pytest.raises(Refused, match="100 sub-goals"):
            await turn.spawn("One more")
        return TurnResult()

    async with serve(agent):
        await thread.set_goal("Rank them", max_turns=200)
        goal = await thread.wait()
    assert (goal.phase, goal.turns_used, goal.tokens_used) == ("complete", 102, 1010)


@both
async def test_a_lower_budget_reaches_sub_goals_at_work(thread, serve, where):
    bill = []
    async with serve(fanning(3, greedy(bill, 0.05))):
        await thread.set_goal("Rank them", token_budget=10**7)
        await until(lambda: len(bill) > 3)
        await thread.amend(token_budget=60_000)
        goal = await thread.wait()
    assert sum(bill) <= goal.tokens_used <= 60_000


@pytest.mark.in_memory
async def test_a_parent_passes_a_question_on_and_answers_it(thread, serve, scripted):
    def answer(request):
        return call("goal_answer", sub_goal=re.search(r"sub-\w+", request.text)[0], message="EU")

    async def child(turn):
        if [message.text for message in turn.messages] == ["EU"]:
            return await finisher(turn)
        await turn.call("goal_blocked", {"reason": "Which region?"})
        return TurnResult()

    steps = [call("goal_spawn", objective="Deploy", kind="part"), "Started."]
    steps += [call("goal_blocked", reason="It asks for a region."), "Asked.", answer, "Told."]
    model, kinds = scripted(*steps, DONE, "Done."), {"part": Kind(child)}
    async with serve(Agent(model.openai()), kinds=kinds, settings=Settings(sub_goals=["part"])):
        await thread.set_goal("Ship it")
        assert (await thread.wait()).phase == "blocked"
        await thread.user_turn("The EU.")
        assert (await thread.wait()).phase == "complete"
    assert "Which region?" in model.requests[2].tail
    assert '"phase": "complete"' in model.requests[6].tail


@both
async def test_large_results_all_arrive_whole(thread, serve, where):
    async def child(turn):
        await turn.call("goal_complete", {"evidence": "Yes.", "result": "x" * 200_000})
        return TurnResult()

    heard = []
    async with serve(fanning(3, child, heard, result_type=str)):
        await thread.set_goal("Write them")
        assert (await thread.wait()).phase == "complete"
    assert [len(each.data["result"]) for each in heard] == [200_000] * 3
    kept = await thread.messages(kinds=["sub_goal"])
    assert [json.loads(entry.text) for entry in kept] == [each.data for each in heard]


@both
async def test_pause_resume_and_clear_reach_the_whole_family(thread, serve, where):
    async def agent(turn):
        if turn.goal.depth == 2:
            return await sleeper(turn)
        await turn.spawn("Part")
        await turn.call("goal_complete", {"evidence": "All done."})
        return TurnResult()

    async def grandchild():
        child = thread.sub_goal((await all_are(thread, "waiting")).sub_goals[0].name)
        return child.sub_goal((await all_are(child, "waiting")).sub_goals[0].name)

    async with serve(agent):
        await thread.set_goal("Rank them")
        lowest = await grandchild()
        await thread.pause()
        goal = (await state_when(thread, lambda s: not s.goal.sub_goals_working)).goal
        assert ((await lowest.goal()).phase, goal.tokens_used, goal.lent) == ("paused", 5, {})
        await thread.resume()
        assert (await thread.wait()).tokens_used == 15
        await thread.set_goal("Rank others")
        lowest = await grandchild()
        await thread.clear()
        await state_when(lowest, lambda s: not s.goal)
        await state_when(thread, lambda s: s.lifetime.tokens == 20)


async def test_deleting_a_goal_deletes_its_family_and_no_other_thread(goals, thread, serve):
    other = goals.thread(f"{thread.id}/sub-stantial")
    async with serve(fanning(2, sleeper)):
        await other.set_todos(["Stay"])
        children = []
        for objective in ("Rank them", "Rank others"):
            await thread.set_goal(objective)
            children += [
                thread.sub_goal(c.name) for c in (await all_are(thread, "waiting")).sub_goals
            ]
        await thread.delete()
    assert [await each.exists() for each in (other, *children)] == [True] + [False] * 4
    with pytest.raises(NoThread):
        await children[0].messages()


async def test_a_parent_hears_of_a_terminated_sub_goal_after_a_rollover(goals, thread, serve):
    heard = []
    async with serve(fanning(1, sleeper, heard)):
        await thread.set_goal("Rank them")
        (child,) = (await all_are(thread, "waiting")).sub_goals
        await goals.client.get_workflow_handle(f"thread:{thread.id}/{child.name}").terminate()
        await roll_over(goals.client.get_workflow_handle(f"thread:{thread.id}"))
        await thread.wait()
    assert [each.data["phase"] for each in heard] == ["gone"]


async def test_sub_goals_share_a_folder_with_their_parent(thread, serve, tmp_path):
    async def child(turn):
        (tmp_path / turn.goal.objective).write_text("Done.")
        return await finisher(turn)

    async with serve(fanning(2, child), workspace=tmp_path):
        await thread.set_goal("Write them")
        assert (await thread.wait()).phase == "complete"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["Part 0", "Part 1"]


@pytest.mark.parametrize("budget, amount", [("cost_budget", 0.05), ("time_budget_seconds", 4)])
async def test_a_family_keeps_to_a_cost_or_a_time_budget(thread, serve, budget, amount):
    bill, shares, heard = [], [], []

    async def child(turn):
        shares.append(getattr(turn.goal, budget))
        while True:
            async with turn.request(200, price=Price(10, 10), max_output=100) as request:
                await asyncio.sleep(0.05)
                bill.append(request.used(200, request.max_output).cost)

    async with serve(fanning(2, child, heard)):
        await thread.set_goal("Rank them", **{budget: amount})
        goal = await thread.wait()
    children = (await thread.state()).sub_goals
    assert [each.data["phase"] for each in heard] == ["budget_limited"] * 2
    assert shares == [pytest.approx(amount / 3, rel=0.25)] * 2 and max(shares) <= amount / 3
    theirs = sum(getattr(each.usage, BUDGETS[budget]) for each in children)
    assert amount / 2 < theirs <= getattr(goal.usage, BUDGETS[budget]) + 1e-9 <= amount
    assert goal.cost_used - goal.usage.estimated_cost == pytest.approx(sum(bill))


async def test_a_deleted_sub_goal_is_billed_and_gives_its_share_back(thread, serve):
    bill = []
    async with serve(fanning(1, greedy(bill, 0.05))):
        await thread.set_goal("Rank them", token_budget=10**7)
        await until(lambda: bill)
        (child,) = (await thread.state()).sub_goals
        await thread.sub_goal(child.name).delete()
        goal = await thread.wait()
    assert goal.tokens_used >= sum(bill) and goal.lent == {}


async def test_a_sub_goals_call_for_approval_halts_its_parent_until_it_is_answered(thread, serve):
    async def child(turn):
        await turn.approved(*(Approval(call_id=name, tool="pay") for name in "cd"))
        return await finisher(turn)

    async with serve(fanning(2, child)):
        await thread.set_goal("Pay them")
        assert (await thread.wait()).phase == "approval"
        asking = thread.sub_goal((await thread.state()).sub_goals[0].name)
        assert "threadgoal approve" in (await cli("status", "--thread", thread.id)).out
        answered = []
        while (goal := await thread.wait()).phase == "approval":
            for asked in (await thread.state()).approvals:
                await thread.approve(asked.call_id)
                answered.append(asked.call_id.partition("/")[2])
        assert goal.phase == "complete" and sorted(answered) == ["c", "c", "d", "d"]
        with pytest.raises(Refused, match=f"Ask thread {thread.id}"):
            await asking.say("Tell me more.")


async def test_commands_count_sub_goals_once_and_point_to_their_files(thread, serve, tmp_path):
    async def child(turn):
        if turn.goal.objective == "Part 0":
            (tmp_path / "part").write_text("Done.")
        return await finisher(turn)

    async with serve(fanning(2, child), workspace=tmp_path):
        await thread.set_goal("Write them")
        goal = await thread.wait()
        wrote, read = (f"{thread.id}/{c.name}" for c in (await thread.state()).sub_goals)
        for command in ("diff", "undo"):
            said = (await cli(command, "--thread", thread.id)).err
            assert "Sub-goals changed files too" in said and read not in said
            assert f"threadgoal diff --thread {wrote}" in said
        assert "+Done." in (await cli("diff", "--thread", wrote)).out
        report = json.loads((await cli("report", "--prefix", thread.id, "--json")).out)
    remarks = {each["thread_id"]: each["remarks"] for each in report["goals"]}
    assert len(remarks) == 3 and wrote in remarks[thread.id]
    assert report["tokens"] == goal.tokens_used == 20
