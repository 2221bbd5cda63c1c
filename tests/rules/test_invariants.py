"""Random commands, tool calls and outcomes, in any order, never break what must always hold."""

import os

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from threadgoal.display import page
from threadgoal.rules import events, family, gate, sub_goals, views
from threadgoal.rules.apply import apply
from threadgoal.rules.brief import Checked, brief
from threadgoal.rules.commands import COMMANDS
from threadgoal.rules.goal import Shortfall
from threadgoal.rules.state import Approval, State
from threadgoal.rules.text import size
from threadgoal.rules.tools import TOOLS
from threadgoal.turn.turn import APPROVAL_BYTES

from .sim import Sim

SEEDED = settings(database=None, deadline=None, max_examples=60, stateful_step_count=50)
objectives = st.sampled_from(["a", "b"])
limits = {
    "token_budget": st.none() | st.integers(1, 60),
    "max_turns": st.integers(1, 4),
    "drive": st.sampled_from(["auto", "auto", "scheduled", "external"]),
    "replaceable": st.booleans(),
    "result_schema": st.sampled_from([None, None, {"type": "integer"}]),
    "after": st.sampled_from([None, None, None, ["other"]]),
}
results = st.sampled_from([1, 1, "one"])
statuses = st.sampled_from(["pending", "doing", "done"])
todos = st.lists(st.fixed_dictionaries({"content": objectives, "status": statuses}), max_size=2)


def calls(table):
    return st.one_of(
        st.tuples(st.just(name), st.fixed_dictionaries(required, optional=optional))
        for name, (required, optional) in table.items()
    )


BARE = ({}, {})
host_calls = calls(
    {
        "set_goal": ({"objective": objectives}, {"queued": st.booleans(), **limits}),
        "notice": ({"text": st.just("news")}, {"files_changed": st.booleans()}),
        "amend": ({}, {"objective": objectives, **limits}),
        "pause": ({}, {"hold": st.booleans()}),
        "user_turn": ({}, {"message": st.just("hi")}),
        "account_usage": ({"tokens": st.integers(0, 20)}, {"made_progress": st.booleans()}),
        "set_todos": ({"todos": todos}, {}),
        "event": ({"name": objectives}, {}),
        "complete": ({}, {"result": results}),
        "approve": ({"call_id": st.just("call")}, {"allow": st.booleans()}),
        **dict.fromkeys(["resume", "clear", "tick", "delete_todos"], BARE),
    }
)
tool_calls = calls(
    {
        "goal_set": ({"objective": objectives}, {}),
        "goal_complete": ({"evidence": st.just("proof")}, {"result": results}),
        "goal_blocked": ({"reason": st.just("stuck")}, {}),
        "goal_wait": ({"seconds": st.just(30)}, {"event": objectives}),
        "todo": ({}, {"todos": todos}),
        **dict.fromkeys(["goal_pause", "goal_resume", "goal_clear"], BARE),
    }
)
ENDS = ["done"] * 5 + ["yielded", "unstarted", "budget", "spend_limit", "approval"]
ENDS += ["transient", "permanent", "crashed"]


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.sim, self.running = Sim(), False
        self.billed, self.sent, self.answered, self.claimed = 0, [], [], set()

    @rule(call=host_calls)
    def host(self, call):
        name, fields = call
        was = self.sim.goal and self.sim.goal.phase
        answer = self.sim.send(name, **fields)
        if name == "event" and was != "waiting":
            assert was == (self.sim.goal and self.sim.goal.phase)
        if answer.ok:
            self.billed += fields.get("tokens", 0)
            self.sent += [self.sim.state.messages[-1].id] if "message" in fields else []
        self.settle()

    @rule(terms=st.fixed_dictionaries({"objective": objectives}, optional=limits))
    def set_goal_during_a_chat(self, terms):
        for call in (("clear", {}), ("user_turn", {"message": "hi"}), ("set_goal", terms)):
            self.host(call)

    @precondition(lambda self: self.sim.state.past_goals)
    @rule(which=st.integers(0, 9), tokens=st.integers(1, 20))
    def late_usage(self, which, tokens):
        past, goal = self.sim.state.past_goals, self.sim.goal
        old, used = past[which % len(past)], goal and goal.tokens_used
        heirs = [*past[past.index(old) + 1 :], goal]
        self.host(("account_usage", {"goal_id": old.goal_id, "tokens": tokens}))
        if goal and all(heir.set_by == "model" for heir in heirs):
            assert goal.tokens_used == used + tokens

    @rule(call=tool_calls, from_the_app=st.booleans())
    def model(self, call, from_the_app):
        before = self.sim.goal and self.sim.goal.model_copy(deep=True)
        if from_the_app:
            answer = self.sim.send("model_call", tool=call[0], args=call[1])
        else:
            answer = self.sim.tool(call[0], **call[1])
        if answer.ok and call[0] == "goal_complete":
            self.claimed.add(self.sim.goal.goal_id)
        after = self.sim.goal
        if before and after:
            assert after.status != "complete" or before.status == "complete"
            assert after.halt or not before.halt or before.paused_by == "model"
            before.updated_at = after.updated_at  # which a new todo list moves
            assert before.paused_by != "host" or after == before
            left = before.left().get("token_budget")
            assert left is None or after.left()["token_budget"] <= left
        if before and before.set_by == "host" and not before.replaceable:
            assert before.status == "complete" or after.goal_id == before.goal_id
        self.settle()

    @precondition(lambda self: self.running)
    @rule(end=st.sampled_from(ENDS), tokens=st.integers(0, 20), good=st.booleans())
    def finish(self, end, tokens, good):
        sim, turn, goal = self.sim, self.sim.state.turn, self.sim.state.turn_goal()
        was, waiting = goal and goal.status, [m.id for m in sim.state.messages]
        checks, cut = turn.stage == "check", turn.interrupted
        if end in ("transient", "permanent", "crashed"):
            sim.fail(*(("transient", "crashed") if end == "crashed" else (end,)))
        else:
            tokens *= end != "unstarted"
            self.billed += tokens
            more = {"checked": Checked(passed=good)} if checks and end == "done" else {}
            if end == "approval" and not checks:
                more["approvals"] = [Approval(call_id="call", tool="deploy")]
            if end == "budget" and goal and goal.token_budget:
                more["shortfall"] = Shortfall(budget="token_budget", amount=goal.token_budget)
            sim.finish(end, turn.usage.tokens + tokens, good, **more)
        if goal and goal.status == "complete" != was:
            assert checks and good and not cut
            assert goal.goal_id in self.claimed and goal.evidence == "proof", "no claim was made"
        self.answered += waiting[: len(waiting) - len(sim.state.messages)]
        self.running = False
        self.settle()

    @rule(seconds=st.sampled_from([1, 100]))
    def sleep(self, seconds):
        self.sim.sleep(seconds)
        self.settle()

    def settle(self):
        """As the workflow does: begin an attempt whenever none runs."""
        state = self.sim.state
        state.changes.clear()
        if self.running:
            return
        earlier = state.turn
        self.running = self.sim.begin()
        assert self.running or not gate.is_ready(state), "the workflow would spin"
        goal, turn = state.turn_goal(), state.turn
        if self.running and goal and not turn.closing:
            assert goal.status != "complete" and goal.paused_by != "host" and not goal.halt
            if turn is not earlier and turn.stage == "agent":
                assert goal.phase == "working" and goal.drive != "external"
        if (goal := state.goal) and not goal.stopped and gate.next_action(state) == "idle":
            is_due = goal.drive == "auto" or state.ticked
            assert goal.after or goal.queued or not is_due, "a working goal has nothing due"
            assert not (state.approvals and state.unanswered_approvals()), "nobody is asked"

    @invariant()
    def holds(self):
        state, goal = self.sim.state, self.sim.goal
        assert state.lifetime.tokens == self.billed
        assert self.answered + [m.id for m in state.messages] == self.sent
        assert state.message_bytes == sum(map(size, state.messages))
        assert sum(item.status == "in_progress" for item in state.todos or []) <= 1
        assert (brief(state) is None) == (state.turn is None)
        if goal:
            assert not (goal.status == "active" and goal.spent())
            assert goal.status != "budget_limited" or goal.spent()
            assert not (goal.wake_at and goal.halt)
            assert goal.wait_event not in [each.name for each in state.events]
            assert goal.status != "complete" or not goal.result_schema or goal.result == 1

    def teardown(self):
        carried = self.sim.state.model_dump_json()
        assert State.model_validate_json(carried).model_dump_json() == carried


@pytest.mark.parametrize("number", range(int(os.environ.get("RULE_SEEDS", 3))))
def test_the_invariants_hold(number):
    run_state_machine_as_test(seed(number)(lambda: Machine()), settings=SEEDED)


fields = sorted(
    {name for model in [*COMMANDS.values(), *TOOLS.values()] for name in model.model_fields}
)
junk = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.binary(max_size=3)
    | st.text(st.characters(), max_size=5)
    | st.sampled_from([*TOOLS, "\ud800"]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(fields), inner, max_size=3)
    ),
    max_leaves=6,
)


@seed(2)
@settings(SEEDED, max_examples=500)
@given(name=st.sampled_from([*COMMANDS, "other"]), payload=junk)
def test_no_payload_raises_or_spoils_the_state(name, payload):
    sim = Sim()
    sim.do("set_goal", objective="a")
    apply(sim.state, name, payload, sim.now)
    assert State.model_validate_json(sim.state.model_dump_json()).goal == sim.goal
    assert page.details(sim.state)


def test_the_fullest_state_fits_one_payload():
    sim, big = Sim(), "\0" * 100_000
    terms = {"criteria": ["c" * 400] * 20, "metadata": {"k": "m" * 8100}}
    for number in range(12):
        sim.do("set_goal", objective=f"{number}".ljust(32_000, "o"), **terms)
        sim.do("complete", evidence="e" * 8000)
    sim.do("set_goal", objective="o" * 32_700, **terms)
    for number in range(25):
        for index in range(20):
            sim.do("user_turn", message="m", id=f"{number}-{index}".ljust(128, "i"))
        tools = {f"{n}".ljust(40, "t"): 1 for n in range(13)}
        sim.claim(reply="r" * 2048, tools=tools, marks=[f"{number}-{n:05}" for n in range(200)])
        sim.checked(False, f"{number}{big}")
    sim.state.outbox, sim.state.changes = (sim.state.changes * 10)[: 4 * gate.OUTBOX], []
    sim.do("set_todos", todos=["t" * 165] * 500)
    while sim.send("user_turn", message="m" * 20_000).ok:
        pass
    for number in range(2000):
        apply(sim.state, "pause", {"id": f"{number}".ljust(500, "i"), big: 1}, sim.now)
    assert size(sim.state) < 1_000_000 and size(views.thread_state(sim.state)) < 1_000_000
    claim, children = (256 + 32) * 1024, 100 * 1000 + sub_goals.WAITING_BYTES
    asked = max(APPROVAL_BYTES, claim)  # a call that waits for approval voids a claim
    more = asked + children + family.REPORT_BYTES + events.EVENT_BYTES
    assert size(sim.state) + more < 2_000_000
