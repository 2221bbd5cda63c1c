"""What people are shown of a list of goals: the answer to its query, and its page in the web UI."""

from collections import Counter

from pydantic import BaseModel

from ..rules.goal_list import ListState, Member, goes_on
from ..rules.text import code_span, counted, dollars, gist, headline
from .row import Row, row_of

NO_PLACE = "It waits for a place."


class ListView(BaseModel):
    """The `state` query of a list, and its workflow's result."""

    name: str
    goals: list[Row]
    """Each as it stood at its last change of phase. The phase is null if it has no goal."""
    parallel: int
    paused: bool
    settled: bool
    """Every thread has answered since the list was last set."""
    goes_on: bool
    """False if no goal can go on until a person acts."""
    over: bool
    """Every goal is complete, cleared or deleted."""
    refusal: str | None = None


def view(state: ListState) -> ListView:
    return ListView(
        name=state.name,
        goals=[_row(name, member) for name, member in state.members.items()],
        parallel=state.parallel,
        paused=state.paused,
        settled=all(member.is_heard for member in state.members.values()),
        goes_on=goes_on(state),
        over=state.is_over,
        refusal=state.refusal,
    )


def _row(name: str, member: Member) -> Row:
    if member.closed:
        return Row(thread_id=name, detail="The thread was closed, or does not exist.")
    if not member.goal:
        return Row(thread_id=name)
    row = row_of(member.goal)
    if row.phase == "working" and not member.has_place:
        row.detail = NO_PLACE
    return row


def details(state: ListState, serve_command: str | None) -> str:
    """The page, as Markdown. `serve_command` is given if nothing runs the goals' turns."""
    rows = view(state).goals
    phases = Counter("queued" if row.queued else row.phase or "no goal" for row in rows)
    tokens, cost = sum(row.tokens_used for row in rows), sum(row.cost_used for row in rows)
    tally = ", ".join(f"{number} {phase}" for phase, number in phases.items())
    parts = [
        f"**{counted(len(rows), 'goal')}** {tally}. Up to {state.parallel} may work at once.",
        f"**Spent** {tokens:,} tokens and {dollars(cost)}, as of each goal's last change of phase.",
    ]
    if serve_command and not state.is_over:
        parts.append(f"**Nothing is running these goals.** Type {code_span(serve_command)}")
    elif state.paused:
        parts.append("**Paused** No goal begins until the list gets the signal `resume`.")
    if state.is_out_of_budget:
        parts.append("**Stopped** A shared budget has no room, so no further goal begins.")
    if state.refusal:
        parts.append(f"**Last refused signal** {code_span(headline(state.refusal, 500))}")
    return "\n\n".join([*parts, *(_line(n, row) for n, row in enumerate(rows, 1))])


def _line(number: int, row: Row) -> str:
    head = f"**{number}. {row.phase or 'no goal'}** {code_span(row.objective or row.thread_id)}"
    spent = f"{row.tokens_used:,} tokens, {dollars(row.cost_used)}"
    lines = [head, f"{code_span(row.thread_id)} {spent}"]
    if row.phase == "approval":
        lines.append("Its own page shows what waits for approval.")
    elif why := row.long_detail or row.detail:
        lines.append(code_span(gist(why, 300)))
    return "  \n".join(lines)
