"""A goal with a score keeps only the changes that improve it."""

import random

import pytest

from tests.support.model_server import call
from threadgoal import CheckResult, Permanent, Settings, TurnResult, command_check
from threadgoal.agents.pydantic.builtin import builtin_agent
from threadgoal.display.page import details
from threadgoal.display.words import remarks
from threadgoal.rules.scores import SAMPLES, Scores
from threadgoal.workspace import measurement, undo
from threadgoal.workspace.history import History
from threadgoal.workspace.snapshots import LARGEST_FILE

from .repositories import write
from .test_review import ruled

pytestmark = pytest.mark.in_memory

PROJECT = {"cost": "100", "works": "yes", "bench.sh": "c=$(cat cost) && echo run 1 took $c ms"}


@pytest.fixture
def play(thread, serve, tmp_path):
    """Each turn makes the next of these changes."""

    async def play(*tries, check=None, terms=None, judge=None, **settings):
        prompts, left = [], list(tries)

        async def agent(turn):
            prompts.append(turn.prompt)
            step = left.pop(0) if left else {}
            await step(turn) if callable(step) else write(tmp_path, step)
            return TurnResult()

        if not (is_resumed := await thread.exists()):
            write(tmp_path, PROJECT)
        check = check or command_check("grep yes works", tmp_path, score="sh bench.sh")
        chosen = Settings(**{"optimize": "minimize"} | settings)
        async with serve(agent, check=check, workspace=tmp_path, settings=chosen, judge=judge):
            if is_resumed:
                await thread.resume()
            else:
                await thread.set_goal("Make it faster", **terms or {})
            return await thread.wait(), prompts

    return play


def files(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


async def test_only_gains_are_kept_and_the_goal_ends_when_they_stop(play, thread, tmp_path):
    goal, prompts = await play(
        {"cost": "120", "extra/new": ""},
        {"cost": "80"},
        {"cost": "10", "works": "no"},
        {"bench.sh": "echo 1"},
        {"cost": None},
    )
    assert (goal.verified_by, goal.turns_used) == ("check", 6)
    assert files(tmp_path) == PROJECT | {"cost": "80"}
    told = ["Best score 100", "extra/new was taken back. It scored 120", "was kept", "check failed"]
    assert all(words in prompt for words, prompt in zip(told, prompts, strict=False))
    assert "It changes the check: bench.sh" in prompts[4]
    line = "Best score 80, from 100 at the start. Tried in turn 1: 120, turn 2: 80 (kept), turn 3"
    assert line in (await thread.listing()).proof and line in details(thread._workflow.state)


async def test_it_ends_at_its_target(play):
    goal, _ = await play({"cost": "150"}, {"cost": "2,000.5"}, optimize="maximize", target=2000)
    assert (goal.phase, goal.turns_used, goal.scores.best) == ("complete", 2, 2000.5)


@pytest.mark.parametrize(("first", "target", "turns"), [("90", 5, 5), ("100", None, 4)])
async def test_it_halts_short_of_its_target_or_with_no_gain(play, first, target, turns):
    goal, _ = await play({"cost": first}, target=target)
    assert (goal.phase, goal.turns_used) == ("no_progress", turns)
    assert f"Best score {first}" in goal.halt.detail


@pytest.mark.parametrize("phase", ["budget_limited", "spend_limit", "blocked"])
async def test_a_turn_that_is_stopped_still_leaves_the_best_files(play, tmp_path, phase):
    async def stops(turn):
        write(tmp_path, {"works": "half writ"})
        await (turn.call("goal_blocked", {"reason": "?"}) if phase == "blocked" else turn.charge(9))

    terms = {"token_budget": 5} if phase == "budget_limited" else {}
    goal, _ = await play({"cost": "90"}, stops, terms=terms, spend_limit=5)
    assert (goal.phase, goal.turns_used) == (phase, 2)
    assert files(tmp_path) == PROJECT | {"cost": "90"}


async def test_a_persons_edit_between_turns_is_not_taken_back(play, thread, serve, tmp_path):
    await play({"cost": "120"}, terms={"max_turns": 1})
    write(tmp_path, {"mine": "kept"})

    async def agent(turn):
        write(tmp_path, {"cost": "130"})
        return TurnResult()

    check = command_check("grep yes works", tmp_path, score="sh bench.sh")
    async with serve(agent, check=check, settings=Settings(optimize="minimize")):
        await thread.resume()
        await thread.wait()
    assert files(tmp_path) == PROJECT | {"mine": "kept"}


@pytest.fixture
def histories(monkeypatch):
    """The histories that the worker opens turns in."""
    seen, open_turn = [], History.open_turn
    monkeypatch.setattr(History, "open_turn", lambda *a: (seen.append(a[0]), open_turn(*a))[1])
    return seen


async def test_what_is_taken_back_is_named_and_can_be_had_again(play, histories, tmp_path):
    goal, _ = await play({"cost": "120", "draft": "mine\n"}, {"cost": "130"})
    assert "draft (turn 1)" in remarks(goal) and "undo --to N" in remarks(goal)
    history = histories[-1]
    assert b"+mine" in history.diff(1)[0] and history.diff()[0] == b""
    undo.carry_out(history, undo.plan(history, "1"))
    assert files(tmp_path) == PROJECT | {"cost": "120", "draft": "mine\n"}
    await play({"cost": "140"})
    assert files(tmp_path) == PROJECT | {"cost": "120", "draft": "mine\n"}


async def test_a_file_that_no_snapshot_holds_is_not_deleted(play, tmp_path):
    goal, _ = await play({"cost": "120", "film": "x" * (LARGEST_FILE + 1)})
    assert goal.phase == "error" and "film" in goal.halt.detail and (tmp_path / "film").exists()


async def test_a_persons_edit_to_a_file_of_a_failed_turn_stays(play, tmp_path):
    async def fails(turn):
        write(tmp_path, {"cost": "120", "notes": "the agent's"})
        raise Permanent("It broke.")

    assert (await play(fails))[0].phase == "error"
    write(tmp_path, {"notes": "mine"})
    await play({"notes": "the agent's again"})
    assert files(tmp_path) == PROJECT | {"notes": "mine"}


@pytest.mark.parametrize(("mine", "turns", "best"), [("50", "70", 50), ("200", "150", 150)])
async def test_a_turn_is_measured_against_a_persons_edits(play, tmp_path, mine, turns, best):
    await play({"cost": "90"}, terms={"max_turns": 1})
    write(tmp_path, {"cost": mine, "tests/test_mine.py": "pass"})
    goal, _ = await play({"cost": turns})
    assert goal.scores.best == best == int((tmp_path / "cost").read_text())


@pytest.mark.parametrize(("name", "best"), [("tests/test_new.py", 80), ("tests/conftest.py", 100)])
async def test_a_gain_may_bring_a_new_test(play, tmp_path, name, best):
    write(tmp_path, {"tests/test_old.py": "pass"})
    goal, _ = await play({"cost": "80", name: "pass"})
    assert goal.scores.best == best
    assert best == 80 or f"no score (It changes the check: {name})" in goal.proof


@pytest.mark.parametrize("pipe", ["| tail -1", "| cat && yes | head -1"])
async def test_a_pipe_scores_only_if_all_of_it_succeeds(play, tmp_path, pipe):
    score = f"(sh bench.sh; grep -q yes works) {pipe}"
    check = command_check("true", tmp_path, score=score)
    goal, _ = await play({"cost": "90"}, {"cost": "1", "works": "no"}, check=check)
    assert goal.scores.best == 90


@pytest.mark.parametrize(
    ("first", "later", "score"),
    [
        ("round 1: loss 100", "round 2: loss 7", 7),
        ("round 1: loss 100", "round 1: loss nan", None),
        ("round 1: loss 100", "round 1: loss None", None),
        ("lines 100", "OSError: [Errno 2] No such file", None),
        ("50 loops, best of 5: 30 usec per loop", "1 loop, best of 5: 3 msec per loop", 3000),
        ("took 1.2 s", "took 900ms", 0.9),
        ("size 900 KB", "size 2 MB", None),
        ("real 0m59.0s", "real 1m2.0s", None),
        ("2 errors", "1 error", 1),
    ],
)
def test_only_like_is_compared_with_like(first, later, score):
    _, wording = measurement.read(first, "")
    if score is None:
        with pytest.raises(ValueError, match="Its last number"):
            measurement.read(later, wording)
    else:
        assert measurement.read(later, wording) == (pytest.approx(score), wording)


async def test_a_gamed_gain_is_not_kept_when_it_returns_and_the_review_fails(play, scripted):
    judge, gamed = scripted(ruled("+cached answer"), "Hm.").openai(), {"a": "cached answer"}
    tries = gamed | {"cost": "1"}, gamed | {"cost": "2"}, {"cost": "50"}
    goal, _ = await play(*tries, judge=judge, review=True, target=50)
    assert (goal.phase, goal.scores.best) == ("complete", 50)


async def test_feedback_on_a_finished_goal_needs_no_gain(play, thread, serve, tmp_path):
    await play({"cost": "5"}, target=5)

    async def agent(turn):
        write(tmp_path, {"notes": "How it works."})
        return TurnResult(reply="Added.")

    check = command_check("grep yes works", tmp_path, score="sh bench.sh")
    async with serve(agent, check=check, settings=Settings(optimize="minimize", target=5)):
        await thread.say("Add notes.")
        assert (await thread.wait()).verified_by == "check"
    assert files(tmp_path) == PROJECT | {"cost": "5", "notes": "How it works."}


async def test_a_gain_that_the_judge_finds_gamed_is_not_kept(play, scripted):
    judge = scripted(ruled("+cached answer"), ruled(None)).openai()
    tries = {"cost": "1", "a": "cached answer"}, {"cost": "50"}
    goal, prompts = await play(*tries, judge=judge, review=True, target=50)
    assert goal.scores.best == 50 and "the judge objects" in prompts[1]
    assert goal.review.startswith("Reviewed")


async def test_an_apps_function_can_return_the_score(play, tmp_path):
    def check(goal):
        return CheckResult(True, score=float((tmp_path / "cost").read_text()))

    goal, _ = await play({"cost": "200"}, {"cost": "7"}, check=check, target=10)
    assert (goal.phase, [each.kept for each in goal.scores.tries]) == ("complete", [False, True])


async def test_a_command_that_prints_no_number_halts_before_any_work(play, tmp_path):
    goal, prompts = await play(check=command_check("true", tmp_path, score="echo fast"))
    assert goal.phase == "error" and "needs a score" in goal.halt.detail and not prompts


async def test_a_model_that_claims_too_early_is_sent_on(thread, serve, scripted, tmp_path):
    write(tmp_path, PROJECT)
    claim = call("goal_complete", evidence="It is as fast as can be.")
    steps = (call("write_file", path="cost", content=cost) for cost in ("90", "40"))
    model = scripted(next(steps), claim, "Done.", next(steps), "Faster.")
    check = command_check("true", tmp_path, score="sh bench.sh")
    settings = Settings(optimize="minimize", target=50)
    async with serve(builtin_agent(model.openai(), tmp_path), check=check, settings=settings):
        await thread.set_goal("Make it faster")
        goal = await thread.wait()
    assert (goal.phase, goal.turns_used, goal.scores.best) == ("complete", 2, 40)


@pytest.mark.parametrize(("speed", "least", "most"), [(1, 0, 0.05), (0.8, 0.95, 1)])
def test_noise_is_seldom_kept_and_a_real_gain_is(speed, least, most):
    rng, kept = random.Random(1), 0
    for _ in range(2000):
        best = [rng.gauss(1, 0.05) for _ in range(SAMPLES)]
        scores, samples = Scores(direction="minimize", samples=best), []
        while scores.wants_more(samples):
            samples.append(speed * rng.gauss(1, 0.05))
        kept += scores.is_beaten_by(samples)
    assert least <= kept / 2000 <= most
