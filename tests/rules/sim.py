"""A thread's rules with a clock of their own, and no server."""

from datetime import UTC, datetime, timedelta
from itertools import count

from threadgoal.rules import attempts, gate
from threadgoal.rules.apply import apply, receipt
from threadgoal.rules.brief import Checked, Failure, Outcome, brief
from threadgoal.rules.state import VERSION, JournalRef, State
from threadgoal.rules.usage import Usage

BOOKKEEPING = {"receipts", "refusals"}


class Sim:
    def __init__(self):
        self.state = State(version=VERSION, thread_id="t", journal=JournalRef(id="journal"))
        self.now, self._ids = datetime(2027, 1, 1, tzinfo=UTC), count()

    @property
    def goal(self):
        return self.state.goal

    def send(self, name, /, **fields):
        """The receipt. A refusal must leave all else as it was."""
        before = self.state.model_dump(exclude=BOOKKEEPING)
        fields.setdefault("id", f"c{next(self._ids)}")
        apply(self.state, name, fields, self.now)
        answer = receipt(self.state, fields["id"])
        assert answer.ok or self.state.model_dump(exclude=BOOKKEEPING) == before
        return answer

    def do(self, name, /, **fields):
        answer = self.send(name, **fields)
        assert answer.ok, answer.message
        return self.goal

    def tool(self, tool, **args):
        turn = self.state.turn
        inside = {"turn": turn.id, "attempt": turn.attempt} if turn else {}
        return self.send("model_call", tool=tool, args=args, **inside)

    def begin(self):
        return gate.begin(self.state, self.now)

    def finish(self, end="done", tokens=0, progress=True, **fields):
        fields.setdefault("heard", brief(self.state).latest)
        fields.setdefault("usage", Usage(tokens=tokens))
        attempts.finish(self.state, Outcome(end=end, made_progress=progress, **fields), self.now)
        return self.goal

    def turn(self, **outcome):
        assert self.begin()
        return self.finish(**outcome)

    def fail(self, kind="transient", end="error", **fields):
        return self.finish(end, failure=Failure(message="boom", kind=kind, **fields))

    def claim(self, **outcome):
        """A turn that claims completion, up to the start of its check."""
        assert self.begin() and self.tool("goal_complete", evidence="proof").ok
        self.finish(**outcome)
        assert self.begin() and self.state.turn.stage == "check"

    def checked(self, passed, output=""):
        return self.finish(checked=Checked(passed=passed, output=output, verified_by="check"))

    def sleep(self, seconds):
        self.now += timedelta(seconds=seconds)
