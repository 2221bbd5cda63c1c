"""A family's invariants hold, however its turns, its letters and the host's commands interleave."""

import os
import random

import pytest

from threadgoal.display import page, words
from threadgoal.display.remedy import Remedy, remedy
from threadgoal.rules import family, gate
from threadgoal.rules.apply import apply
from threadgoal.rules.brief import Checked, brief
from threadgoal.rules.goal import Shortfall
from threadgoal.rules.state import PREFIX, Approval, Delivery, State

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
        refused = {r.command for r in to.state.refusals if not r.id}  # the host's have ids
        assert not refused & {"set_goal", "grant", "goal_news"}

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
        left = told.payer.left()["token_budget"] if told.payer else BUDGET
        if not told.payer and (sim is self.root or told.turn.interrupted):
            left = 0  # the host has cleared the family's budget, or cut this turn
        self.turns += bool(told.goal)
        if told.payer and left < 10:
            short = Shortfall(budget="token_budget", amount=told.payer.token_budget)
            short.left = left if told.payer.lent else None
            self.turns -= bool(told.goal)
            assert sim.finish("budget", progress=False, shortfall=short).phase != "no_progress"
            return
        spent = int(min(left, self.rng.choice([1, 10, 300])))
        self.billed += spent
        for _ in range(self.rng.randrange(4)):
            self.call(sim)
        deferred = ["go"] * (self.rng.random() < 0.05)
        more = {"deferred": deferred, "progress": self.rng.random() < 0.7}
        if told.goal and self.rng.random() < 0.3:  # so that a message to it is feedback
            more["delivery"] = Delivery(goal_id=told.goal.goal_id, changes="a", work="w")
        if self.rng.random() < 0.05:
            more |= {"end": "approval", "approvals": [Approval(call_id="c", tool="pay")]}
        sim.finish(tokens=spent, **more)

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
        if rng.random() < 0.4:
            self.meddle(sim)
        elif name == "sleep":
            sim.sleep(100)
        elif name == "event":
            sim.send("event", name="go")
        elif rng.random() < 0.02:
            sim.send("clear")
        elif sim.send(name).ok and name == "resume":
            self.allowed_turns += sim.goal.max_turns  # a resume begins the count again

    def meddle(self, sim):
        """The host's other ways to set a thread going."""
        options = [("user_turn", {"message": "Tell me more."}), ("approve", {"call_id": "c"})] * 2
        if sim is not self.root:
            options += [
                ("amend", {"token_budget": self.rng.choice([None, 10 * BUDGET])}),
                ("set_goal", {"objective": sim.state.last_goal().objective}),
                ("notice", {"text": "Undone.", "files_changed": True}),  # resume checks it again
                ("complete", {}),
            ]
        name, fields = self.rng.choice(options)
        if sim.send(name, **fields).ok and name == "user_turn":
            self.allowed_turns += sim.state.last_goal().max_turns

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


def parent_and_child():
    """The child has begun its first turn."""
    home = Family(0)
    assert home.root.begin() and home.root.tool("goal_spawn", objective="Part").ok
    home.root.finish()
    home.post(home.root)
    _, child = home.sims.values()
    assert child.begin()
    return home, home.root, child


def deliver(home):
    while mail := [sim for sim in home.sims.values() if sim.state.letters]:
        home.post(mail[0])


@pytest.mark.parametrize("end", ["complete", "clear"])
@pytest.mark.parametrize(
    "name, fields",
    [
        ("user_turn", {"message": "Tell me more."}),
        ("resume", {}),
        ("amend", {"token_budget": 10**6}),
        ("set_goal", {"objective": "Part"}),
        ("set_goal", {"objective": "Another"}),
    ],
)
def test_a_sub_goal_that_is_over_spends_nothing_more(end, name, fields):
    home, parent, child = parent_and_child()
    child.tool("goal_complete", evidence="proof")
    child.finish(tokens=100, delivery=Delivery(goal_id=child.goal.goal_id, changes="a", work="w"))
    if end == "complete":
        assert child.begin() and child.checked(True).phase == "complete"
        child.do("notice", text="Undone.", files_changed=True)
    else:
        child.do("user_turn", message="This one is left in the queue.")
        child.do("clear")
    assert not child.send(name, **fields).ok and not child.begin()
    deliver(home)
    assert (parent.goal.tokens_used, parent.goal.lent) == (100, {})


def test_a_sub_goals_limits_are_amended_on_its_parent():
    _, _, child = parent_and_child()
    assert "Amend thread t." in child.send("amend", token_budget=10**6).message
    child.finish(tokens=child.goal.token_budget)
    assert remedy(child.state) == Remedy(step="see", subject="t")


@pytest.mark.parametrize("was, lent", [("working", 1500), ("waiting", None), ("paused", None)])
def test_a_lost_sub_goal_keeps_its_share_only_if_its_spend_is_not_known(was, lent):
    home, parent, child = parent_and_child()
    if was != "working":
        child.tool("goal_wait", seconds=60)
        child.finish(tokens=100)
    if was == "paused":
        child.do("pause")
    deliver(home)
    for _ in range(2):
        parent.do("goal_news", thread_id=child.state.thread_id, closed=True)
    assert parent.goal.lent.get("token_budget") == lent
    goal = parent.turn(tokens=int(parent.goal.left()["token_budget"]))
    assert ("Sub-goals hold 1,500 of it" in words.why(goal)) == bool(lent)


def test_a_parent_is_halted_only_while_its_sub_goal_waits_for_approval():
    home, parent, child = parent_and_child()
    child.finish("approval", approvals=[Approval(call_id="c", tool="pay")])
    deliver(home)
    assert parent.goal.phase == "approval" and child.state.thread_id in words.why(parent.goal)
    assert remedy(parent.state) == Remedy(step="see", subject=child.state.thread_id)
    parent.do("user_turn", message="Any news?")
    assert parent.turn(progress=False).phase == "approval"
    child.do("approve", call_id="c")
    deliver(home)
    assert parent.goal.phase == "waiting"
    child.claim()
    child.checked(True)
    deliver(home)
    assert parent.goal.phase == "working" and parent.state.inbox[0].data["phase"] == "complete"
