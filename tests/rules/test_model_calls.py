import pytest

from threadgoal.rules import tools
from threadgoal.rules.refusal import Refused


def test_the_model_may_create_a_goal_and_replace_its_own(blank):
    blank.do("user_turn", message="keep at it")
    blank.begin()
    blank.do("report", turn=blank.state.turn.id, usage={"tokens": 3})
    assert blank.tool("goal_set", objective="a").changed
    assert blank.tool("goal_set", objective="b").changed
    goal = blank.finish(tokens=10)
    assert (goal.objective, goal.set_by, goal.drive, goal.tokens_used) == ("b", "model", "auto", 7)


def test_the_hosts_goal_stays_and_setting_it_again_changes_nothing(sim):
    sim.turn(progress=False)
    assert sim.tool("goal_set", objective="Easier").code == "not_allowed"
    assert sim.tool("goal_clear").code == "not_allowed"
    assert not sim.tool("goal_set", objective="Ship it").changed
    assert sim.goal.phase == "no_progress"


@pytest.mark.parametrize("ending", [None, "complete", "clear"])
def test_a_goal_that_the_model_sets_draws_on_what_is_left(sim, ending):
    sim.do("amend", replaceable=True, token_budget=100, cost_budget=2, max_turns=5)
    sim.do("account_usage", tokens=60, cost=0.5)
    if ending:
        sim.do(ending)
    assert sim.tool("goal_set", objective="Other").ok
    assert (sim.goal.token_budget, sim.goal.cost_budget, sim.goal.max_turns) == (40, 1.5, 5)
    sim.do("account_usage", tokens=40)
    assert sim.tool("goal_set", objective="Yet another").code == "not_allowed"


def test_swapping_goals_buys_the_model_no_turns(sim):
    sim.do("amend", replaceable=True, max_turns=3)
    turns = 0
    while sim.begin():
        turns += 1
        sim.tool("goal_set", objective=f"Goal {turns}")
        sim.finish()
    assert (turns, sim.goal.phase) == (3, "turn_limit")


def test_the_model_cannot_name_limits(blank):
    assert blank.tool("goal_set", objective="a", token_budget=10**9).code == "invalid"


def test_the_model_lifts_its_own_pause_and_never_the_hosts(sim):
    sim.do("amend", replaceable=True)
    assert sim.tool("goal_pause").changed and sim.tool("goal_resume").changed
    sim.tool("goal_pause")
    sim.do("pause")
    for tool, args in [("goal_resume", {}), ("goal_clear", {}), ("goal_set", {"objective": "b"})]:
        assert sim.tool(tool, **args).code == "not_allowed"
    assert sim.tool("goal_complete", evidence="x").code == "not_active"


def test_the_model_cannot_lift_a_halt(sim):
    sim.turn(progress=False)
    assert sim.tool("goal_resume").code == "not_allowed"
    assert sim.tool("goal_wait", seconds=1).code == "not_active"


def test_only_todos_written_under_this_goal_hold_a_claim(sim):
    sim.do("set_todos", todos=["old"])
    assert sim.tool("goal_complete", evidence="x").code == "open_todos"
    sim.do("set_goal", objective="Other")
    assert sim.tool("goal_complete", evidence="x").ok and sim.goal.status == "active"


def test_giving_up_is_blocked_and_the_last_verdict_stands(sim):
    sim.begin()
    sim.tool("goal_complete", evidence="x")
    sim.tool("goal_blocked", reason="It cannot be done.")
    assert sim.finish().halt.model_dump() == {"reason": "blocked", "detail": "It cannot be done."}


def test_a_write_over_an_unseen_edit_is_refused_with_the_list(sim):
    sim.begin()
    sim.do("set_todos", todos=["from the host"])
    refused = sim.tool("todo", todos=["mine"])
    assert refused.code == "stale_todos" and "- [ ] from the host" in refused.message
    assert sim.tool("todo").ok and sim.tool("todo", todos=["from the host", "mine"]).changed


@pytest.mark.parametrize(
    "todos",
    [
        *(
            '["a"]',
            '[{"content": "a"}]',
            ["a"],
            [{"text": " a"}],
            [{"task": "a", "activeForm": "x"}],
        ),
        *([{"item": "a"}], [{"description": "a"}], [{"title": " ", "task": "a"}]),
    ],
)
def test_the_todo_tool_takes_what_models_send(sim, todos):
    assert sim.tool("todo", todos=todos).ok
    assert [item.model_dump() for item in sim.state.todos] == [
        {"content": "a", "status": "pending"}
    ]


@pytest.mark.parametrize("todos", [[" "], [{"status": "done"}], "a, b", [3], {"content": "a"}])
def test_the_models_blank_or_shapeless_items_are_errors(sim, todos):
    assert sim.tool("todo", todos=todos).code == "invalid"


def test_a_status_that_drops_an_item_is_refused_with_the_way_out(sim):
    refused = sim.tool("todo", todos=[{"content": "a", "status": "cancelled"}])
    assert "'cancelled'" in refused.message and "remove it from the list" in refused.message


def test_arguments_may_come_as_the_json_text_that_providers_send():
    assert tools.parse("goal_blocked", '{"reason": "stuck"}').reason == "stuck"
    assert tools.parse("todo", " ").todos is None
    with pytest.raises(Refused, match="not JSON"):
        tools.parse("todo", "{oops")


def test_only_a_todo_that_moves_forward_anew_is_progress(sim):
    moved = []
    for status in ("pending", "in_progress", "in_progress", "done", "pending", "done"):
        sim.do("resume")
        sim.begin()
        sim.tool("todo", todos=[{"content": "a", "status": status}])
        sim.finish(progress=None)
        moved.append(sim.state.turns[-1].made_progress)
    assert moved == [False, True, False, True, False, False]
