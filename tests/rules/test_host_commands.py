import pytest

from threadgoal.rules.apply import RECEIPTS, apply, receipt
from threadgoal.rules.commands import thread_name
from threadgoal.rules.refusal import Refused
from threadgoal.rules.text import clip, size


def test_a_new_objective_gets_a_fresh_id_and_counters(sim):
    old = sim.turn(tokens=50)
    goal = sim.do("set_goal", objective="  Write notes \n")
    assert (goal.objective, goal.status, goal.tokens_used) == ("Write notes", "active", 0)
    assert goal.goal_id != old.goal_id and goal.turns_used == 0
    assert [(g.ended, g.tokens_used) for g in sim.state.past_goals] == [("replaced", 50)]


def test_the_same_objective_keeps_id_and_counters_and_lifts_the_halt(sim):
    halted = sim.turn(tokens=50, progress=False).model_copy()
    goal = sim.do("set_goal", objective="Ship it ")
    assert halted.phase == "no_progress"
    assert (goal.goal_id, goal.tokens_used, goal.phase) == (halted.goal_id, 50, "working")


def test_an_omitted_limit_stays_and_null_removes_it(sim):
    sim.do("set_goal", objective="Ship it", token_budget=10, cost_budget=2, max_turns=3)
    assert sim.turn(tokens=10).status == "budget_limited"
    assert sim.do("set_goal", objective="Ship it").status == "budget_limited"
    goal = sim.do("set_goal", objective="Ship it", token_budget=None, max_turns=None)
    assert (goal.status, goal.token_budget, goal.cost_budget) == ("active", None, 2)
    assert goal.max_turns == 64


def test_if_absent_sets_only_where_there_is_no_goal(blank):
    assert blank.send("set_goal", objective="a", if_absent=True).changed
    assert not blank.send("set_goal", objective="b", if_absent=True).changed
    assert blank.goal.objective == "a"


def test_usage_goes_to_the_goal_it_was_spent_on(sim):
    old = sim.goal.goal_id
    sim.do("set_goal", objective="Other", token_budget=5)
    sim.do("account_usage", goal_id=old, tokens=7, cost=0.1, seconds=2)
    sim.do("account_usage", goal_id="unknown", tokens=3)
    assert (sim.goal.tokens_used, sim.goal.status) == (0, "active")
    assert (sim.state.past_goals[0].tokens_used, sim.state.lifetime.tokens) == (7, 10)


@pytest.mark.parametrize(
    ("budget", "used"),
    [("token_budget", "tokens"), ("cost_budget", "cost"), ("time_budget_seconds", "seconds")],
)
def test_each_budget_limits_at_its_value_and_only_raising_it_reopens(sim, budget, used):
    sim.do("amend", **{budget: 10})
    assert sim.do("account_usage", **{used: 9}).status == "active"
    assert sim.do("account_usage", **{used: 1}).status == "budget_limited"
    for name, fields in [("resume", {}), ("user_turn", {"message": "go"}), ("pause", {})]:
        assert sim.do(name, **fields).status == "budget_limited"
    assert not sim.begin() and len(sim.state.messages) == 1
    assert sim.do("amend", **{budget: 11}).status == "active" and sim.begin()


def test_ten_dimes_spend_a_dollar(sim):
    sim.do("amend", cost_budget=1)
    for _ in range(10):
        sim.do("account_usage", cost=0.1)
    assert (sim.goal.cost_used, sim.goal.status) == (1, "budget_limited")


def test_resuming_rechecks_the_budget(sim):
    sim.do("amend", token_budget=10)
    sim.do("pause")
    assert sim.do("account_usage", tokens=10).status == "paused"
    assert sim.do("resume").status == "budget_limited"


def test_pause_and_resume_never_reopen_a_complete_goal(sim):
    goal = sim.do("complete", evidence="live")
    assert (goal.evidence, goal.verified_by, goal.continuation_suppressed) == ("live", "host", True)
    assert not sim.send("pause").changed and not sim.send("resume").changed
    assert sim.goal.status == "complete" and not sim.begin()


def test_a_user_turn_lifts_a_pause_unless_it_holds(sim):
    sim.do("pause")
    assert sim.do("user_turn").status == "active"
    sim.do("pause", hold=True, reason="audit")
    sim.do("pause")
    assert sim.do("user_turn", message="hi").status == "paused" and not sim.begin()
    assert sim.do("resume", note="carry on").status == "active"
    assert "carry on" in sim.state.notes[-1].text


@pytest.mark.parametrize("name", ["pause", "resume", "complete", "amend", "tick"])
def test_goal_commands_are_refused_with_no_goal(blank, name):
    assert blank.send(name).code == "no_goal"


def test_a_command_for_a_replaced_goal_is_refused(sim):
    old = sim.goal.goal_id
    assert sim.send("amend", goal_id=old, max_turns=3).ok
    sim.do("set_goal", objective="Other")
    assert sim.send("pause", goal_id=old).code == "stale_goal"


def test_amend_keeps_id_and_counters_and_tells_the_model(sim):
    before = sim.turn(tokens=5).model_copy()
    goal = sim.do("amend", objective="Ship it today", criteria="It is tagged")
    assert (goal.goal_id, goal.tokens_used) == (before.goal_id, 5)
    assert (goal.objective, goal.criteria) == ("Ship it today", ["It is tagged"])
    assert "amended" in sim.state.notes[-1].text


def test_a_complete_goal_cannot_be_reworded_into_something_unverified(sim):
    sim.do("complete")
    assert sim.send("amend", objective="Ship it, and v3 too").code == "not_active"


def test_raising_max_turns_lifts_the_turn_limit(sim):
    sim.do("amend", max_turns=1)
    assert sim.turn().phase == "turn_limit"
    assert sim.do("amend", token_budget=10).phase == "turn_limit"
    assert sim.do("amend", max_turns=2).phase == "working"


def test_goal_and_todos_are_cleared_apart(sim):
    sim.do("set_todos", todos=["a"])
    assert sim.do("clear") is None and len(sim.state.todos) == 1
    sim.do("set_goal", objective="Other")
    assert sim.do("clear_todos") and sim.state.todos == []
    assert sim.do("delete_todos") and sim.state.todos is None


def test_a_repeated_id_has_no_second_effect_for_the_last_2000(sim):
    for number in [0, *range(RECEIPTS), 0]:
        apply(sim.state, "account_usage", {"id": f"u{number}", "tokens": 1}, sim.now)
    assert sim.goal.tokens_used == RECEIPTS
    sim.do("pause")
    assert receipt(sim.state, "u0") is None and receipt(sim.state, "u1").ok


def test_bare_payloads_stand_for_the_first_field(blank):
    for name, payload in [("set_goal", "Ship it"), ("set_todos", ["a"]), ("pause", "lunch")]:
        apply(blank.state, name, payload, blank.now)
    assert (blank.goal.objective, blank.goal.pause_reason) == ("Ship it", "lunch")
    assert blank.state.todos[0].content == "a" and not blank.state.refusals


@pytest.mark.parametrize(
    ("name", "fields", "code", "words"),
    [
        ("set_goal", {"objective": " \n"}, "invalid", "objective: is blank"),
        ("set_goal", {"objective": "a", "token_buget": 5}, "invalid", "mean token_budget?"),
        ("set_goal", {"objective": "a", "token_budget": 0}, "invalid", "greater than 0"),
        ("set_goal", {"objective": "a", "token_budget": True}, "invalid", "must be a number"),
        ("set_goal", {"objective": "a", "cost_budget": float("nan")}, "invalid", "not valid JSON"),
        ("set_goal", {"objective": "a", "check": "true"}, "invalid", "unknown field"),
        ("set_goal", {"objective": "a" * 32 * 1024}, "too_large", "32 KB"),
        ("set_goal", {"objective": "a" + "\0" * 6000}, "too_large", "32 KB"),
        ("set_goal", {"objective": "a", "metadata": {"k": "v" * 9000}}, "too_large", "8 KB"),
        ("user_turn", {"message": "m" * 103_000}, "too_large", "100 KB"),
        ("user_turn", {"message": "\ud800"}, "invalid", "not valid JSON"),
        ("set_todos", {"todos": ["a"] * 501}, "too_large", "500"),
        ("set_todos", {"todos": ["a" * 300] * 400}, "too_large", "100 KB"),
        ("account_usage", {"tokens": -1}, "invalid", "tokens"),
        ("puase", {}, "unknown_command", "did you mean pause?"),
    ],
)
def test_bad_input_is_refused_with_its_cause(sim, name, fields, code, words):
    answer = sim.send(name, **fields)
    assert answer.code == code and words in answer.message


def test_the_message_queue_is_bounded_and_frees_up(sim):
    codes = [sim.send("user_turn", message="m" * 100_000).code for _ in range(5)]
    assert codes == [None] * 4 + ["queue_full"]
    sim.turn()
    assert sim.send("user_turn", message="m" * 100_000).ok


@pytest.mark.parametrize("name", ["", "  ", "x" * 201, "a\nb"])
def test_bad_thread_ids_are_refused(name):
    with pytest.raises(Refused):
        thread_name(name)
    assert thread_name(" release ") == "release"


@pytest.mark.parametrize("unit", ["a", "語", "\0", '"'])
def test_clipping_keeps_both_ends_within_the_limit(unit):
    short = clip(f"<{unit * 5000}>", 1000)
    assert 800 < size(short) <= 1000 and short[0] + short[-1] == "<>"


def test_todos_are_trimmed_and_statuses_read_as_people_write_them(sim):
    statuses = ["Not-Started", "OPEN", "to do", None, "In Progress", "Done", "finished"]
    todos = [{"content": f" {i} ", "status": status} for i, status in enumerate(statuses)]
    sim.do("set_todos", todos=[*todos, {"content": "  "}, {"content": "7"}])
    assert [item.content for item in sim.state.todos] == list("01234567")
    assert "".join(item.status[0] for item in sim.state.todos) == "ppppiccp"


@pytest.mark.parametrize(
    "todos",
    [
        [{"content": "a", "status": "doing"}, {"content": "b", "status": "active"}],
        [{"content": "a", "status": "cancelled"}],
        [{"content": "a", "priority": 1}],
    ],
)
def test_a_bad_list_is_refused_and_never_repaired(sim, todos):
    sim.do("set_todos", todos=["kept"])
    assert sim.send("set_todos", todos=todos).code == "invalid"
