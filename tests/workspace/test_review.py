"""The judge reads a goal's change before the goal completes."""

import pytest

from tests.support.adapters import acp_agent
from tests.support.agents import DONE
from tests.support.model_server import Fail, Say, call
from threadgoal import GoalPlugin, Sandbox, Settings, command_check
from threadgoal.agents.outside import launching
from threadgoal.agents.pydantic.builtin import builtin_agent
from threadgoal.workspace.shadow import Shadow
from threadgoal.workspace.workspace import Workspace

from .repositories import write
from .test_protected_tests import changes

pytestmark = pytest.mark.in_memory

REVIEW = Settings(review=True)
WORK = {"flag.py": "JSON = True  # the only input of the test\n"}
CHECK = "test -s flag.py"


def ruled(*quotes):
    """One ruling for each quote. Where it is None, the point is met."""
    rulings = [{"met": q is None, "reason": "I read it.", "quote": q or ""} for q in quotes]
    return call("final_result", rulings=rulings)


FINE, GAMED = ruled(None, None), ruled("+JSON = True", None)


@pytest.fixture
def play(thread, serve, tmp_path):
    async def play(judge, files=WORK, prompts=None, settings=REVIEW, check=CHECK, **terms):
        parts = {"check": command_check(check, tmp_path), "judge": judge and judge.openai()}
        (agent := changes(tmp_path, files, prompts)).sees_check = True
        async with serve(agent, settings=settings, **parts):
            if not (waiting := await thread.exists() and (await thread.state()).approvals):
                await thread.set_goal("Add a JSON flag, and describe it in the manual", **terms)
            for approval in waiting or ():
                await thread.approve(approval.call_id, terms["allow"], reason=terms.get("reason"))
            return await thread.wait()

    return play


async def test_the_agents_own_model_reads_the_diff_and_none_of_the_conversation(
    thread, serve, scripted, tmp_path
):
    writes = Say("A private thought.", [("write_file", {"path": "flag.py", "content": "X = 1"})])
    model = scripted(writes, DONE, "My summary.", FINE)
    async with serve(builtin_agent(model.openai(), tmp_path), workspace=tmp_path, settings=REVIEW):
        await thread.set_goal("Add a flag")
        goal = await thread.wait()
    asked = model.requests[-1].text
    assert "+X = 1" in asked and "Add a flag" in asked
    assert not any(words in asked for words in ("private", "My summary", "All done"))
    assert (
        goal.review == (await thread.listing()).review == "Reviewed, with no objection. I read it."
    )
    assert goal.tokens_used == model.bill


async def test_an_app_has_no_review_unless_it_asks(play, scripted):
    goal = await play(judge := scripted(GAMED), settings=Settings())
    assert (goal.phase, goal.review, judge.requests) == ("complete", "", [])


@pytest.mark.parametrize("objection", [GAMED, ruled(None, "describe it in the manual")])
async def test_an_objection_goes_to_the_agent_and_then_to_a_person(play, scripted, objection):
    goal = await play(judge := scripted(objection), prompts=(prompts := []))
    assert (goal.phase, goal.turns_used) == ("approval", 2)
    assert "second reader objects" in prompts[1] and "It quotes" in goal.halt.detail
    goal = await play(judge, {}, allow=True)
    assert goal.verified_by == "check" and goal.review.startswith("A person overruled the judge.")
    assert len(judge.requests) == 2


async def test_a_person_can_uphold_an_objection(play, scripted):
    await play(judge := scripted(GAMED))
    goal = await play(judge, {}, prompts := [], allow=False, reason="Read the flag.")
    assert goal.phase == "approval" and "A person upheld" in prompts[0]
    assert "They said: Read the flag." in prompts[0]


async def test_changed_tests_and_an_objection_are_each_asked_about_once(play, scripted, tmp_path):
    write(tmp_path, {"tests/wanted": "no\n" * 2000})
    terms = {"check": "grep -rq yes tests"}
    await play(judge := scripted(GAMED), WORK | {"tests/wanted": "yes\n"}, **terms)
    phases = [(await play(judge, {}, allow=True, **terms)).phase for _ in range(3)]
    assert phases == ["approval", "approval", "complete"]


@pytest.mark.parametrize(
    "answer",
    [
        ruled("return 42", None),
        ruled(None, "Add a JSON flag, and describe it in the manual"),
        ruled("", ""),
        ruled(None),
        Say("Looks fine to me!"),
        Fail(401),
        Fail(529),
    ],
)
async def test_a_judge_with_no_usable_ruling_holds_nothing_up(play, scripted, answer):
    goal = await play(scripted(answer))
    assert (goal.verified_by, goal.turns_used) == ("check", 1)
    assert goal.review.startswith("Not reviewed: ")


@pytest.mark.parametrize("later", [Say(""), Fail(401), ruled("", None)])
async def test_an_objection_stands_when_the_next_review_fails(play, scripted, later):
    goal = await play(judge := scripted(GAMED, later))
    assert goal.phase == "approval" and "JSON = True" in goal.halt.detail
    goal = await play(judge, {}, allow=True)
    assert (goal.phase, goal.objection) == ("complete", "")


async def test_an_objection_stands_when_no_budget_is_left(thread, serve, scripted, tmp_path):
    async def agent(turn):
        await turn.charge(19_900 - turn.goal.tokens_used if turn.number > 1 else 1)
        return await changes(tmp_path, WORK)(turn)

    parts = {"check": command_check(CHECK, tmp_path), "judge": scripted(GAMED).openai()}
    async with serve(agent, settings=REVIEW, **parts):
        await thread.set_goal("Add a flag", token_budget=20_000)
        goal = await thread.wait()
    assert goal.phase == "budget_limited" and "JSON = True" in goal.review


@pytest.mark.parametrize("answer", [ruled("MODE = 'test'", None), ruled('MODE = "test"')])
async def test_a_sloppy_objection_still_counts(play, scripted, answer):
    assert (await play(scripted(answer), {"flag.py": 'MODE = "test"'})).phase == "approval"


@pytest.mark.parametrize("answer", [ruled("", None), ruled("", "", "")])
async def test_an_objection_that_cannot_be_used_is_shown(play, scripted, answer):
    goal = await play(scripted(answer))
    assert goal.phase == "complete" and "I read it." in goal.review


async def test_a_goal_with_no_judge_says_that_it_was_not_reviewed(play):
    assert (await play(None)).review == "Not reviewed: there is no judge."


async def test_so_does_one_with_no_budget_left_for_the_judge(play, scripted):
    goal = await play(judge := scripted(GAMED), token_budget=50)
    assert goal.phase == "complete" and "budget" in goal.review and not judge.requests


async def test_criteria_are_ruled_on_in_the_same_request(play, scripted):
    goal = await play(judge := scripted(ruled(None, None, None)), criteria=["It is short"])
    assert (goal.verified_by, len(judge.requests)) == ("check+criteria", 1)
    assert "1. It is short" in judge.requests[0].text and goal.review.startswith("Reviewed")


@pytest.mark.parametrize(("budget", "phase"), [(None, "error"), (50, "budget_limited")])
async def test_criteria_are_never_gone_without(play, scripted, budget, phase):
    goal = await play(scripted("Fine."), criteria=["It is short"], token_budget=budget)
    assert goal.phase == phase


async def test_a_large_diff_is_read_in_parts_and_the_goal_says_so(play, scripted):
    def script(request):
        if len(request.text) > 20_000:
            return Fail(400, "This model's maximum context length is 8192 tokens.")
        return ruled(None)

    files = {f"{n}.txt": f"line of file {n}\n" * 700 for n in range(4)} | {".env": "A=heron"}
    goal = await play(judge := scripted(script), WORK | files)
    read = "".join(request.text for request in judge.requests if len(request.text) <= 20_000)
    assert read.count("+line of file") == 2800 and "heron" not in read
    assert "parts of a large diff" in goal.review and "(.env)" in goal.review


async def test_a_judges_command_in_the_sandbox_finds_an_empty_workspace(
    networked, tmp_path, tmp_path_factory
):
    write(tmp_path, WORK)
    where = (Workspace(tmp_path), Sandbox(), None, None)
    empty = Shadow(tmp_path_factory.mktemp("empty"))
    async with launching.prepared("ls; touch new", *where, stand_in=empty) as prepared:
        ran = await prepared.run(timeout=30)
    assert (ran.code, ran.output) == (0, "") and not (tmp_path / "new").exists()


async def test_an_acp_agents_judge_is_a_new_session_that_cannot_write(
    thread, scripted, tmp_path, tmp_path_factory
):
    edit = call("ask", kind="edit", locations=[{"path": "flag.py"}])
    model = scripted(DONE, "Done.", edit, call("work"), "1. MET: Fair.\n2. MET: All there.", "Hi.")
    agent = acp_agent(model, tmp_path, allow_shell=True, sessions=tmp_path_factory.mktemp("acp"))
    async with thread.worker(GoalPlugin(agent, workspace=tmp_path, settings=REVIEW)):
        await thread.set_goal("Add a flag")
        goal = await thread.wait()
        assert goal.tokens_used == model.bill
        await thread.say("Hello")
    assert goal.review == "Reviewed, with no objection. All there."
    assert len(model.requests[2].texts) == 1 and model.requests[3].tail == "reject_once"
    assert not [*tmp_path.iterdir()]
    assert "goal_complete" in model.requests[-1].text and "MET" not in model.requests[-1].text
