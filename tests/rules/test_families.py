"""A family's invariants hold, however its turns, its letters and the host's commands interleave."""

import os
import random

import pytest

from threadgoal.display import page
from threadgoal.rules import family, gate
from threadgoal.rules.apply import apply
from threadgoal.rules.brief import Checked, brief
from threadgoal.rules.goal import Shortfall
from threadgoal.rules.state import PREFIX, State

from .sim import Sim

BUDGET, TURNS = 3000, 60


class Family:
    """Each thread's letters arrive in order, but at any time, as they do between workflows."""

    def __init__(self, seed):
        self.rng, self.root = random.Random(seed), Sim()
        self.sims, self.running = {"t": self.root}, set()
        self.billed, self.turns, self.allowed_turns = 0, 0, TURNS
        self.root.do("set_goal", objective="a", token_budget=BUDGET, max_turns=TURNS)

    def post(self, sim):
        letter = sim.state.letters.pop(0)
        name = letter.to.removeprefix(PREFIX)
        if letter.signal == "set_goal":
            assert name not in self.sims, "a sub-goal started twice"
            self.sims[name] = Sim()
            self.sims[name].state.thread_id = name
        apply((to := self.sims[name]).state, letter.signal, letter.fields, to.now)
        assert not [r for r in to.state.refusals if r.command in ("set_goal", "grant", "goal_news")]

    def work(self, sim):
        """Begin an attempt, or end the one that runs."""
        state = sim.state
        state.changes.clear()
        if sim not in self.running:
            if sim.begin():
                self.running.add(sim)
            assert sim in self.running or not gate.is_ready(state), "the workflow would spin"
            return
        self.running.remove(sim)
        told = brief(state).model_copy(deep=True)
        if told.turn.stage == "check":
            sim.finish(checked=Checked(passed=True), tokens=told.turn.usage.tokens)
            return
        left = told.goal.left()["token_budget"] if told.goal else 0
        self.turns += bool(told.goal)
        if told.goal and left < 10:
            short = Shortfall(budget="token_budget", amount=told.goal.token_budget)
            short.left = left if told.goal.lent else None
            self.turns -= 1
            assert sim.finish("budget", progress=False, shortfall=short).phase != "no_progress"
            return
        spent = int(min(left, self.rng.choice([1, 10, 300])))
        self.billed += spent
        for _ in range(self.rng.randrange(4)):
            self.call(sim)
        deferred = ["go"] * (self.rng.random() < 0.05)
        sim.finish(tokens=spent, progress=self.rng.random() < 0.7, deferred=deferred)

    def call(self, sim):
        rng, names = self.rng, [*sim.state.children] or ["nobody"]
        tool, args = rng.choice(
            [("goal_spawn", {"objective": f"Part {rng.randrange(4)}"})] * 3
            + [("goal_answer", {"sub_goal": rng.choice(names), "message": "Go on."})] * 3
            + [
                ("goal_answer", {"sub_goal": rng.choice(names)}),
                ("goal_complete", {"evidence": "proof"}),
                ("goal_blocked", {"reason": "stuck"}),
                ("goal_wait", {"seconds": 30, "event": rng.choice([None, "go"])}),
            ]
        )
        if sim.tool(tool, **args).ok and tool == "goal_complete":
            assert not [c for c in family.own(sim.state) if c.is_at_work and not c.dropped]

    def host(self):
        rng, root = self.rng, self.root
        sim = rng.choice([root, *self.sims.values()])
        name = rng.choice(["pause", "resume", "resume", "resume", "event", "event", "sleep"])
        if name == "sleep":
            sim.sleep(100)
        elif name == "event":
            sim.send("event", name="go")
        elif rng.random() < 0.02:
            sim.send("clear")
        elif sim.send(name).ok and name == "resume":
            self.allowed_turns += sim.goal.max_turns  # a resume begins the count again

    def step(self, *, host):
        rng, sims = self.rng, [*self.sims.values()]
        mail = [sim for sim in sims if sim.state.letters]
        busy = [sim for sim in sims if sim in self.running or gate.is_ready(sim.state)]
        if host and (rng.random() < 0.06 or not (mail or busy)):
            self.host()
        elif mail and (rng.random() < 0.6 or not busy):
            self.post(rng.choice(mail))
        else:
            self.work(rng.choice(busy or sims))
        assert self.billed <= BUDGET and self.turns <= self.allowed_turns
        return mail or busy

    def come_to_rest(self):
        for _ in range(100_000):
            if not self.step(host=False):
                return
        raise AssertionError("The family never came to rest.")


@pytest.mark.parametrize("number", range(int(os.environ.get("RULE_SEEDS", 3))))
def test_a_family_keeps_to_its_limits_and_is_never_stuck(number):
    for seed in range(20 * number, 20 * number + 20):
        home = Family(seed)
        for _ in range(400):
            home.step(host=True)
        home.come_to_rest()
        for sim in home.sims.values():
            state, goal = sim.state, sim.goal
            assert page.details(state) and (not goal or goal.depth <= 2)
            assert State.model_validate_json(state.model_dump_json()) == state
            if goal and not goal.stopped:
                children = [
                    home.sims[f"{state.thread_id}/{c.name}"]
                    for c in family.own(state)
                    if not c.start
                ]
                awaited = [c for c in children if c.goal and not c.goal.ends_a_wait]
                assert goal.wake_at or state.deferred or awaited, f"stuck, with seed {seed}"
        if home.root.send("pause").ok:
            home.come_to_rest()
        assert all(sim.goal.stopped for sim in home.sims.values() if sim.goal), seed
        assert home.root.state.lifetime.tokens == home.billed, seed
