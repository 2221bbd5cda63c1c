"""The words of a thread's page and timeline."""

from threadgoal.display import page
from threadgoal.display.row import is_stale, listing
from threadgoal.rules.brief import Failure
from threadgoal.rules.state import Approval, Delivery
from threadgoal.rules.text import clip, headline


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
        *("Turn 1: claim failed", "```\n$ pytest\n2 failed\n```", "Hurry up", "```\neu\n```"),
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


def test_an_approval_is_shown_whole_or_said_to_be_a_part(sim):
    diff = "".join(f"-    assert add({n}, 1) == {n + 1}\n" for n in range(60))
    calls = [
        Approval(call_id="c1", tool="changed tests", args=diff),
        Approval(call_id="c2", tool="send_email", args=clip("word " * 2000, 1000)),
    ]
    sim.turn(end="approval", approvals=calls)
    first, second = page.details(sim.state).split("**Waiting for approval**")[1:]
    assert f"```\n{diff}```" in first and "only a part" not in first
    assert "only a part" in second and "threadgoal log --full --thread t" in second
    before = listing(sim.state)
    sim.do("approve", call_id="c1")
    row = listing(sim.state)
    assert is_stale(before, row) and "c1" not in row.detail and row.remedy.subject == "c2"


def test_the_page_says_when_nothing_runs_the_thread(sim):
    sim.claim()
    assert "checking the claim" in page.details(sim.state)
    shown = page.details(sim.state, "threadgoal run")
    assert "checking the claim" not in shown and "**Phase** no worker" in shown
    assert "Nothing is running this thread. Type ` threadgoal run `" in shown


def test_the_page_shows_what_this_goal_delivered(sim):
    delivery = Delivery(goal_id=sim.goal.goal_id, changes="calc.py  +1 -1", branch="threadgoal/t")
    sim.claim(reply="First. " + "More. " * 300 + "In short, it works.", delivery=delivery)
    sim.checked(True)
    shown = ("calc.py  +1 -1", "threadgoal/t", "**Evidence** ` proof `", "In short, it works.")
    assert all(words in page.details(sim.state) for words in shown)
    sim.do("set_goal", objective="Another")
    assert not any(words in page.details(sim.state) for words in shown)


def test_a_turn_that_blocked_or_failed_says_so_with_the_cause(sim):
    sim.begin()
    sim.tool("goal_blocked", reason="Which region?")
    sim.finish()
    sim.do("resume")
    sim.begin()
    sim.finish("error", failure=Failure(message="Trace " * 150 + "No key.", kind="permanent"))
    shown = page.details(sim.state)
    assert "Turn 1: blocked." in shown and shown.count("No key. `") == 2


def test_the_next_step_can_work(sim):
    sim.do("amend", cost_budget=0.02)
    sim.do("account_usage", cost=0.31)
    assert '{"cost_budget": 0.62}' in page.details(sim.state)
    assert "$0.31 of $0.02 " in page.details(sim.state)
    sim.do("pause")
    assert "send the signal" not in page.details(sim.state, closed=True)
