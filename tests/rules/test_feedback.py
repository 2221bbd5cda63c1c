"""A message to a complete goal that has a workspace."""

import pytest

from tests.rules.sim import Sim
from threadgoal.rules.brief import Checked, brief
from threadgoal.rules.goal import Baseline
from threadgoal.rules.scores import Scores
from threadgoal.rules.state import Delivery


def delivery(sim, work):
    return Delivery(goal_id=sim.goal.goal_id, changes="1 file changed", work=work)


def completed(work="a", **terms):
    sim = Sim()
    sim.do("set_goal", objective="Fix it", **terms)
    sim.claim(tokens=10)
    checked = Checked(passed=True, verified_by="check", work=work)
    sim.finish(checked=checked, delivery=delivery(sim, work), tokens=10)
    return sim


def test_a_question_is_answered_and_the_goal_stays_verified():
    sim = completed()
    sim.do("user_turn", message="Why?")
    assert sim.begin() and brief(sim.state).goal.objective == "Fix it"
    goal = sim.finish(reply="Because.", progress=False, delivery=delivery(sim, "a"))
    assert (goal.phase, goal.verified_by, goal.verified_work) == ("complete", "check", "a")
    assert goal.evidence == "proof" and not sim.begin()


@pytest.mark.parametrize(("passes", "phase"), [(True, "complete"), (False, "working")])
def test_changed_files_are_verified_even_with_no_claim(passes, phase):
    sim = completed()
    sim.do("user_turn", message="Redo it")
    assert sim.turn(reply="Done.", delivery=delivery(sim, "b")).phase == "working"
    assert sim.begin() and sim.state.turn.stage == "check"
    assert sim.checked(passes).phase == phase


def test_the_agent_may_ask_back():
    sim = completed()
    sim.do("user_turn", message="Redo it")
    assert sim.begin() and sim.tool("goal_blocked", reason="How?").ok
    assert sim.finish(delivery=delivery(sim, "a")).phase == "blocked"
    sim.do("user_turn", message="Never mind")
    assert sim.turn(delivery=delivery(sim, "a")).verified_by == "check"


def test_a_new_wording_is_not_covered_by_the_old_verification():
    sim = completed()
    sim.do("user_turn", message="Why?")
    assert sim.begin()
    sim.do("amend", objective="Fix more")
    assert sim.finish(delivery=delivery(sim, "a")).phase == "working"


def test_a_goal_with_no_budget_left_stays_complete_until_it_can_answer():
    sim = completed(token_budget=10)
    assert sim.do("user_turn", message="Redo it").phase == "complete" and not sim.begin()
    sim.do("amend", token_budget=1000)
    assert sim.begin() and sim.goal.phase == "working"


def test_chat_stays_chat_where_no_workspace_has_named_its_work():
    sim = completed(work=None)
    sim.do("user_turn", message="Thanks")
    assert sim.begin() and brief(sim.state).goal is None and sim.goal.phase == "complete"


def test_a_question_to_a_goal_with_a_score_measures_nothing():
    sim = completed()
    sim.goal.baseline = Baseline(check="c", scores=Scores(direction="minimize"))
    sim.do("user_turn", message="Why?")
    assert sim.turn(delivery=delivery(sim, "a")).phase == "complete" and not sim.state.turn
