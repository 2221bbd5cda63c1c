"""A list and its threads, with letters that are late and a host that keeps stepping in."""

import os
import random

import pytest

from tests.rules.sim import Sim
from threadgoal.rules import gate, goal_list
from threadgoal.rules.apply import apply
from threadgoal.rules.goal_list import ListState

SEEDS = int(os.environ.get("RULE_SEEDS", "30"))


class Night:
    def __init__(self, seed):
        self.dice, self.list = random.Random(seed), ListState(name="n")
        self.sims, self.stops_told = {name: Sim() for name in "abcde"}, []
        for name, sim in self.sims.items():
            sim.state.thread_id = name
        self.terms = {
            "goals": [{"thread": name, "objective": name} for name in self.sims],
            "parallel": self.dice.choice([1, 2]),
            "in_order": self.dice.random() < 0.3,
        }
        self.set_list()
        while self.deliver():
            pass
        self.sims["c"].do("subscribe", workflow_id="app")

    def set_list(self):
        goal_list.apply(self.list, "set_list", self.terms)

    def deliver(self):
        """One letter. Those from one workflow to another keep their order."""
        boxes = [s.letters for s in (self.list, *(sim.state for sim in self.sims.values()))]
        if not any(boxes):
            return False
        box = self.dice.choice([box for box in boxes if box])
        to = self.dice.choice(box).to
        box.remove(letter := next(letter for letter in box if letter.to == to))
        if to == "app":
            self.stops_told.append(letter.fields["goal"]["phase"])
        elif to == "list:n":
            goal_list.apply(self.list, letter.signal, letter.fields)
        else:
            sim = self.sims[to.removeprefix("thread:")]
            apply(sim.state, letter.signal, letter.fields, sim.now)
        return True

    def work(self, sim, tool="goal_complete"):
        """One step of a thread's workflow and worker."""
        sim.sleep(30)
        turn = sim.state.turn
        if not (turn and getattr(sim, "is_running", False)):
            sim.is_running = sim.begin()
            return
        sim.is_running = False
        if turn.interrupted:
            sim.finish("interrupted")
        elif turn.stage == "check":
            sim.checked(True)
        elif tool == "fail":
            sim.fail()
        else:
            text = "evidence" if tool == "goal_complete" else "reason"
            sim.tool(tool, **{text: "x"}, **({"seconds": 60} if tool == "goal_wait" else {}))
            sim.finish()

    def at_work(self):
        return [name for name, sim in self.sims.items() if sim.state.turn_goal()]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_no_more_goals_work_than_there_are_places_and_all_finish(seed):
    night = Night(seed)
    dice, sims = night.dice, list(night.sims.values())
    for _ in range(300):
        sim, roll = dice.choice(sims), dice.random()
        if roll < 0.35:
            night.deliver()
        elif roll < 0.8:
            night.work(sim, dice.choice(["goal_complete", "goal_blocked", "goal_wait", "fail"]))
        elif roll < 0.96:
            sim.send(dice.choice(["pause", "resume", "resume", "user_turn"]))
        elif roll < 0.98:
            goal_list.check_up(night.list)
        else:
            night.set_list()
        assert len(night.at_work()) <= night.terms["parallel"]
    for _ in range(40):
        for sim in sims:
            if sim.goal.stopped:
                sim.send("resume")
            night.work(sim)
            while night.deliver():
                pass
    assert [sim.goal.phase for sim in sims] == ["complete"] * 5
    assert night.list.is_over and not any(gate.is_ready(sim.state) for sim in sims)
    assert night.stops_told in (["complete"], ["blocked"])
