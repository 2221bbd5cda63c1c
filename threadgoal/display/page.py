"""What the Temporal web UI shows of a thread: its page, and the labels on its timeline."""

import json
import re
import shlex

from ..rules import gate
from ..rules.goal import BUDGETS
from ..rules.state import Approval, State
from ..rules.text import KB, clip, code_span, fence, gist, headline, inert
from ..rules.views import thread_state
from . import words
from .remedy import Remedy, remedy

SHOWN_TURNS, SHOWN_TODOS, SHOWN_MESSAGES = 10, 50, 5
_CUT = re.compile(r"\n\[\d+ characters cut\]\n|(?m:^[^-+ ].* has changed\.$)")
_BOXES = {"in_progress": "▶", "pending": "☐", "completed": "☑"}


def _literal(text: str, width: int) -> str:
    return code_span(headline(text, width))


def _block(text: str) -> str:
    return f"\n\n{fence(text, 3)}\n{inert(text).strip()}\n{fence(text, 3)}"


def details(state: State, serve_command: str | None = None, *, closed: bool = False) -> str:
    """The workflow's page, as Markdown. `serve_command` is given if nothing runs its turns."""
    goal, view = state.goal, thread_state(state)
    facts = words.facts(view)
    is_due = bool(state.turn) or gate.is_ready(state) or (goal and not goal.stopped)
    is_stranded = bool(serve_command and is_due and not (goal and goal.drive == "external"))
    facts.pop("Reply", None)
    if is_stranded or closed:
        facts.pop("Now", None)
    parts = ["No goal."]
    if goal:
        used = [f"**{label}** {_literal(text, 80)}" for label, text, _ in words.spend(goal)]
        parts = [
            f"**Objective** {_literal(goal.objective, 1000)}",
            f"**Phase** {'no worker' if is_stranded and not goal.stopped else goal.phase}",
            *([f"**Parent** {_literal(goal.parent, 200)}"] if goal.parent else []),
            *([f"**Kind** {_literal(goal.kind, 128)}"] if goal.kind else []),
            " · ".join([*used, f"**Turns** {goal.turns_used}"]),
        ]
        if "Why" in facts and goal.phase != "approval":  # the calls are shown whole below
            parts.insert(2, f"**Why** {code_span(gist(facts['Why'], 2500))}")
        facts.pop("Why", None)
    parts += [f"**Next** {step}" for step in _next(state, serve_command, is_stranded, closed)]
    parts += [f"**{label}** {_literal(text, 1000)}" for label, text in facts.items()]
    parts += [_approval(state, call) for call in state.unanswered_approvals()]
    parts += _delivered(state, view.claim)
    if reply := words.last_reply(view):
        parts.append(f"**Reply** {code_span(gist(reply, 2500))}")
    lists = {
        "Waiting messages": [_literal(m.text, 200) for m in state.messages[:SHOWN_MESSAGES]],
        "Criteria": [_literal(text, 400) for text in (goal.criteria if goal else [])],
        "Todos": _todos(state),
        "Sub-goals": [
            f"{_literal(each.name, 20)} {each.phase or 'not started'}, "
            f"{each.usage.tokens:,} tokens: {_literal(each.objective, 120)}"
            for each in view.sub_goals
        ],
        "Events that the model has not read": [
            _literal(f"{each.name} {json.dumps(each.data, ensure_ascii=False)}", 200)
            for each in (*state.inbox, *state.events)
            if each.kind == "event"
        ],
        "Recent turns": [
            f"{_literal(words.turn_line(turn), 200)}"
            + (f" because {code_span(gist(cause, 300))}" if (cause := words.trouble(turn)) else "")
            for turn in state.turns[-SHOWN_TURNS:]
        ],
    }
    parts += [f"**{title}**\n\n- " + "\n- ".join(rows) for title, rows in lists.items() if rows]
    checked = [t for t in state.turns if t.check_output and goal and t.goal_id == goal.goal_id]
    for turn in checked[-1:]:
        parts.append(f"**Last check**, in turn {turn.number}{_block(turn.check_output or '')}")
    for refusal in state.refusals[-1:]:
        when = f"{_literal(refusal.command, 40)} at {refusal.at:%Y-%m-%d %H:%M:%S} UTC"
        parts.append(f"**Last refused signal** {when}: {_literal(refusal.message, 500)}")
    return "\n\n".join(parts)


def _next(state: State, serve_command: str | None, is_stranded: bool, closed: bool) -> list[str]:
    if closed:
        return ["The workflow was cancelled, so it takes no signal. Delete it, or use another id."]
    step, start = _way_out(state), code_span(serve_command or "")
    if step and serve_command:
        return [f"{step}\n\nNothing is running this thread, so then type {start}"]
    if is_stranded:
        return [f"Nothing is running this thread. Type {start}"]
    return [step] if step else []


def _approval(state: State, call: Approval) -> str:
    """All that is being approved, or else where to see the rest."""
    title = f"**Waiting for approval** {_literal(call.tool, 80)}, call {_literal(call.call_id, 80)}"
    if _CUT.search(call.args):
        command = "diff" if call.tool == "changed tests" else "log --full"
        whole = code_span(f"threadgoal {command} --thread {shlex.quote(state.thread_id)}")
        title += f". **This is only a part.** Before you approve, see all of it with {whole}"
    return title + _block(call.args)


def _delivered(state: State, claim: str | None) -> list[str]:
    goal, delivery, parts = state.goal, state.delivery, []
    if evidence := claim or (goal and goal.evidence):
        parts.append(f"**Evidence** {code_span(gist(evidence, 8500))}")
    if goal and goal.result is not None:
        shown = clip(json.dumps(goal.result, indent=1, ensure_ascii=False), 8 * KB)
        parts.append(f"**Result**, which the query `goal` has whole{_block(shown)}")
    if goal and delivery and delivery.goal_id == goal.goal_id:
        if delivery.branch:
            parts.append(f"**Branch** {code_span(delivery.branch)}")
        parts.append(f"**Changes**, as of the last turn{_block(delivery.changes)}")
    return parts


def _todos(state: State) -> list[str]:
    """The open ones come first, so that a long list hides only what is done."""
    items = sorted(state.todos or [], key=lambda item: list(_BOXES).index(item.status))
    rows = [f"{_BOXES[item.status]} {_literal(item.content, 120)}" for item in items[:SHOWN_TODOS]]
    if rest := items[SHOWN_TODOS:]:
        done = sum(item.status == "completed" for item in rest)
        rows.append(f"and {len(rest)} more, of which {done} are completed")
    return rows


def _way_out(state: State) -> str | None:
    """The signal that sets a stopped thread going again."""
    payload: object
    if (goal := state.goal) and goal.phase == "waiting" and (goal.wait_event or state.deferred):
        example = {"name": goal.wait_event or state.deferred[0], "data": {}}
        return f"It goes on at the signal `event`, such as {_literal(json.dumps(example), 300)}"
    match remedy(state):
        case Remedy(step="approve", subject=call_id):
            signal, payload = "approve", {"call_id": call_id, "allow": True}
        case Remedy(step="amend", subject=budget):
            assert state.goal
            spent = getattr(state.goal.usage, dict[str, str](BUDGETS.items())[budget])
            more = 2 * max(getattr(state.goal, budget), spent)
            signal, payload = "amend", {budget: round(more, 4)}
        case Remedy(step="answer"):
            signal, payload = "user_turn", "your answer"
        case Remedy(step="share_more"):
            return "Raise the shared budget, or wait for its period to turn."
        case Remedy(step="allow", subject=options):
            return f"Start its worker again with {_literal(options, 200)}, and send `resume`."
        case Remedy(step="reorder"):
            return "Send the signal `amend` with an `after` that leaves out the missing thread."
        case Remedy(step="see", subject=thread_id):
            return f"The step to take is on thread {_literal(thread_id, 200)}"
        case Remedy(step="count"):
            return "Read why the other goal halted, and then resume that goal."
        case Remedy(step="resume"):
            return "Under More Actions, send the signal `resume`."
        case _:
            return None
    shown = _literal(json.dumps(payload), 200)
    return f"Under More Actions, send the signal `{signal}` with {shown}"


def _named(text: str, width: int = 44) -> str:
    """Someone's words in a label. One view reads labels as Markdown, so a link is broken up."""
    line = re.sub(r"(?<=\])(?=[(\[])|(?<=:)(?=//)|(?<=<)(?=\S)", " ", headline(text, width))
    return f"“{line}”"


def summary(state: State) -> str:
    """The label of an attempt."""
    turn, goal = state.turn, state.turn_goal()
    assert turn
    if turn.closing:
        return f"Turn {turn.number}: count what the lost attempt spent"
    again = ", again" if turn.error else ""
    if turn.stage == "check":
        return f"Turn {turn.number}: check the claim of completion{again}"
    last = state.turns[-1] if state.turns else None
    ours = goal and state.todos_goal_id in (None, goal.goal_id)
    todos = sorted(state.todos or [] if ours else [], key=lambda i: list(_BOXES).index(i.status))
    if turn.reminders:
        subject = "go on, after a reminder"
    elif state.messages:
        subject = f"answer {_named(state.messages[0].text)}"
    elif last and last.ending == "rejected" and last.goal_id == turn.goal_id:
        subject = "fix what the check found"
    elif todos and todos[0].status != "completed":
        subject = f"work on {_named(todos[0].content)}"
    else:
        subject = f"work on {_named(goal.objective)}" if goal else "go on with an approved call"
    return f"Turn {turn.number}{again}: {subject}"


def timer_summary(state: State) -> str:
    if state.turn:
        return f"Back off after {_named(state.turn.error or '')}"
    return f"Wait for {_named((state.goal and state.goal.wait_reason) or '')}"


def stop_summary(state: State) -> str:
    """The label of the marker that each stop leaves."""
    stop = next(change for change in reversed(state.changes) if change.kind == "stop")
    goal = state.find_goal(stop.goal_id)
    cause = goal and not goal.ended and words.why(goal)
    if stop.reason == "complete":
        return f"Complete. {cause or ''}".strip()
    return f"Stopped: {stop.reason}" + (f" {_named(cause, 60)}" if cause else "")
