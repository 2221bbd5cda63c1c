"""What a person is told to type when a goal cannot go on."""

import pytest

from tests.rules.sim import Sim
from threadgoal.cli.names import Serving
from threadgoal.cli.next_step import next_step
from threadgoal.display.remedy import remedy
from threadgoal.journal.shared_budget import SharedBudget
from threadgoal.rules.apply import apply
from threadgoal.rules.goal import SharedLimit
from threadgoal.rules.usage import Usage


def advice(sim):
    serving = Serving("app", has_worker=True, named=True)
    return next_step("t", remedy(sim.state), serving, at_work=False)


def lose(sim, name):
    apply(sim.state, "goal_news", {"thread_id": name, "closed": True}, sim.now)


@pytest.mark.parametrize(("others", "option"), [([], "none"), (["b"], "b")])
def test_a_goal_halts_until_it_no_longer_comes_after_a_deleted_thread(others, option):
    sim = Sim()
    sim.do("set_goal", objective="x", after=["a", *others])
    lose(sim, "a")
    assert sim.goal.phase == "error" and sim.state.announced.endswith("error")
    assert advice(sim) == f"threadgoal amend --thread t --after {option}"
    sim.do("amend", after=others or None)
    assert sim.goal.phase == ("waiting" if others else "working")


def test_a_resume_looks_for_the_deleted_thread_again():
    sim = Sim()
    sim.do("set_goal", objective="x", after=["a"])
    lose(sim, "a")
    sim.state.letters.clear()
    sim.do("resume")
    assert sim.goal.phase == "waiting" and [each.to for each in sim.state.letters] == ["thread:a"]
    lose(sim, "a")
    assert sim.goal.phase == "error"


@pytest.mark.parametrize(("used", "more"), [(3, 1), (4, 2), (10.2, 8)])
def test_a_shared_budget_is_raised_past_its_spend_and_not_for_a_complete_goal(used, more):
    sim = Sim()
    sim.do("set_goal", objective="x")
    budget = SharedBudget(prefix="n/", cost_budget=3, cost_used=used)
    lacking = budget.lacking(Usage(), in_tokens=False)
    sim.state.meet_shared_limit(SharedLimit(thread_id="t", prefix="n/", detail="", lacking=lacking))
    assert advice(sim) == f"threadgoal budget n/ --cost-budget +{more}usd"
    sim.goal.complete("done", None)
    assert advice(sim) is None
