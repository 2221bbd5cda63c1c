"""The words of a thread's page and timeline."""

from threadgoal.display import page
from threadgoal.rules.state import Approval
from threadgoal.rules.text import headline


def test_the_page_tells_what_happened_and_the_way_out(sim):
    sim.do("amend", criteria=["It is tagged"], cost_budget=5)
    sim.claim(reply="I tagged it.")
    sim.checked(False, "$ pytest\n2 failed")
    sim.turn(end="approval", approvals=[Approval(call_id="c1", tool="deploy", args="eu")])
    sim.do("user_turn", message="Hurry up")
    sim.send("amend", cost_budgt=9)
    shown = page.details(sim.state)
    for words in (
        *("Ship it", "**Phase** approval", "$0.00 of $5.00", "It is tagged", "I tagged it."),
        *("Turn 1: claim failed", "```\n$ pytest\n2 failed\n```", "Hurry up", "deploy eu"),
        *('`approve` with ` {"call_id": "c1", "allow": true} `', "did you mean cost_budget?"),
    ):
        assert words in shown


def test_open_todos_come_first_and_a_cut_is_counted(sim):
    items = [{"content": f"Item {n}", "status": "done" if n < 55 else "open"} for n in range(60)]
    sim.do("set_todos", todos=items)
    shown = page.details(sim.state)
    assert shown.index("Item 59") < shown.index("Item 0")
    assert "and 10 more, of which 10 are completed" in shown


def test_text_is_as_typed_and_a_cut_is_marked(blank):
    blank.do("set_goal", objective="Keep p99 < 200ms, fix __init__.py")
    blank.begin()
    assert page.summary(blank.state) == "Turn 1: work on “Keep p99 < 200ms, fix __init__.py”"
    assert headline("a\n" + f"{' ' * 100}b\n" * 50, 9) == "a b b b …"


def test_a_label_names_this_turns_work(sim):
    def label():
        sim.begin()
        return page.summary(sim.state).partition(": ")[2]

    sim.do("set_todos", todos=["First", {"content": "Second", "status": "doing"}])
    assert label() == "work on “Second”"
    sim.tool("todo", todos=[])
    sim.tool("goal_complete", evidence="proof")
    sim.finish()
    sim.begin()
    sim.checked(False)
    sim.do("set_todos", todos=["Old"])
    sim.do("set_goal", objective="Other")
    assert label() == "work on “Other”"
