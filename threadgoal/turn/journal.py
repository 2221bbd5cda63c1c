"""One turn's part of a journal: where its attempts write, one after the other."""

import asyncio
from collections.abc import Callable
from typing import Any

from ..errors import Permanent
from ..journal import Entry, Journal, SharedBudget
from ..journal.events import Event
from ..journal.ledger import Reservation
from ..journal.tally import Tally
from ..rules.refusal import GoalError
from ..rules.text import encodable, mark
from ..rules.tools import TOOLS, GoalGet
from ..rules.usage import Usage
from .speech import Speech
from .stopper import Feed

# An intent is on disk before its effect begins. Any other entry waits this long for the next
# intent, so that a step costs one commit and not two.
LINGER = 0.02
MOST_UNSAVED = 50


class Superseded(GoalError):
    """A later attempt has taken over the turn, so this one can write no more."""

    def __init__(self) -> None:
        super().__init__("A later attempt has taken over this turn's journal.")


class TurnJournal(Tally):
    """An attempt's writer. It also knows all that the turn's earlier attempts wrote."""

    def __init__(
        self, store: Journal, feed: Feed, on_event: Callable[[Event], None] | None
    ) -> None:
        super().__init__()
        self._store, self._brief, self._now = store, feed.brief, feed.now
        self._speech = Speech(store, feed.brief, on_event)
        self.id, self.last_message = feed.brief.journal.id, feed.brief.journal.last_message
        self.position = self.saved = feed.brief.turn.journal_start
        self.saved_usage = self.usage
        self.marks: list[str] = []
        """One for each tool call that may count as progress."""
        self.deferred: list[str] = []
        """The events to which this turn's tool calls have left their results."""
        self.acted = False
        """A tool call that is new in this turn was made since the model's last reminder."""
        self.repeats = 0
        """How many of the model's responses in a row have only repeated calls of this turn."""
        self.budgets: list[SharedBudget] = []
        """The shared budgets that hold for the thread, as they stood at the last look."""
        self._seen: set[str] = set()
        self._compared_at = 0
        self._lock = asyncio.Lock()
        self._announcing = False
        self._unsaved: list[Entry] = []
        self._lingering: asyncio.TimerHandle | None = None
        self._saving: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Read what earlier attempts did, and shut them out."""
        brief, fresh = self._brief, self._brief.journal.fresh
        claim: dict[str, Any] = {"kind": "attempt", "numbers": {"turn": brief.turn.number}}
        if not brief.journal.position:
            await self._require_undeleted()
        while True:
            after = max(self.position - 1, 0)  # the entry at the position proves that it is there
            entries = await self._store.read(self.id, after=after)
            lost = (entries[-1].seq if entries else 0) < brief.journal.position
            if lost and not fresh:
                raise self._store.missing(brief.thread_id)
            for entry in entries:
                if entry.fence >= brief.journal.fence:
                    raise Superseded
                if entry.seq > self.position:
                    self.add(entry)
            self.position = max(self.position, brief.journal.position)
            self.saved, self.saved_usage = self.position, self.usage
            # This fails if the earlier attempt has written once more meanwhile.
            if await self._store.append(self.id, entry := self._next(**claim), after_gap=lost):
                self.add(entry)
                self.saved = self.position
                self._store.drafts.finish(self.id, inherited=brief.turn.attempt > 1)
                self._speech.saved(entry)
                await self._record_lost_bill()
                return await self.settle()

    async def _require_undeleted(self) -> None:
        """A plain signal can create a deleted thread again. It spends only if it has a goal."""
        owners, owner = self._store.owners, self._store.owner
        if await owners.is_deleted(owner):
            if not (self._brief.goal or self._brief.finished):
                raise Permanent(
                    f"Thread {owner.thread_id} was deleted. Set a goal to use it again."
                )
            await owners.unmark(owner)

    async def _record_lost_bill(self) -> None:
        """Write down what an earlier attempt could not save, and so told only the thread."""
        bill = self._brief.turn.usage.since(self.usage).model_copy(update={"seconds": 0})
        if bill.tokens or bill.cost:
            lost = "The response could not be saved, and is charged as it was billed."
            for response in self.cut_off() or [{"kind": "response", "failed": True}]:
                await self.write(**response | {"text": lost, "usage": bill})
                bill = Usage()  # it is the sum for all of them

    async def write(self, **fields: Any) -> Entry:
        """Any entry but a request's intent, which is for `announce`."""
        if self._announcing:
            entry = await asyncio.shield(self._queue_after_intent(fields))
        else:
            entry = self._queue(fields)
        if entry.kind == "tool" or len(self._unsaved) >= MOST_UNSAVED:
            await self.save()
        elif not self._lingering:
            self._lingering = asyncio.get_running_loop().call_later(LINGER, self._save_soon)
        return entry

    def stream(self, text: str) -> None:
        self._speech.pieces.append(encodable(text))
        self._pass_on()

    def _pass_on(self) -> None:
        if self.saved == self.position and not self._announcing:
            self._speech.pass_on(self._next)

    def _queue(self, fields: dict[str, Any]) -> Entry:
        fields["text"] = encodable(fields.get("text", ""))
        self.add(entry := self._next(**self._speech.attach(fields)))
        self._unsaved.append(entry)
        return entry

    async def _queue_after_intent(self, fields: dict[str, Any]) -> Entry:
        """An entry's place depends on whether the intent before it is admitted."""
        async with self._lock:
            return self._queue(fields)

    async def announce(self, reservation: Reservation, model: str) -> Entry | None:
        """Record a request's intent, unless its reservation does not fit a shared budget."""
        self._stop_lingering()
        return await asyncio.shield(self._announce(reservation, model))

    async def _announce(self, reservation: Reservation, model: str) -> Entry | None:
        async with self._lock:
            said, self._announcing = self._speech.pieces[:], True
            intent = self._next(
                kind="request", name=model, usage=reservation.most, said="".join(said)
            )
            try:
                if not await self._commit((intent, reservation)):
                    return None
            finally:
                self._announcing = False
            self.add(intent)
            self.saved = intent.seq
            self._speech.drop(len(said))
            self._speech.saved(intent)
            self._pass_on()
            return intent

    def _next(self, **fields: Any) -> Entry:
        turn, fence, seq = self._brief.turn.id, self._brief.journal.fence, self.position + 1
        return Entry(seq=seq, turn=turn, fence=fence, at=self._now(), **fields)

    def _save_soon(self) -> None:
        self._lingering, self._saving = None, asyncio.create_task(self._save())
        # On a failure the entries stay, and the next save raises to its caller.
        self._saving.add_done_callback(lambda task: task.cancelled() or task.exception())

    def _stop_lingering(self) -> None:
        if self._lingering:
            self._lingering.cancel()
            self._lingering = None

    async def save(self) -> None:
        self._stop_lingering()
        if self._unsaved:  # shielded, as a write that is cut off would leave its fate unknown
            await asyncio.shield(self._save())

    async def _save(self) -> None:
        async with self._lock:
            if self._unsaved:
                await self._commit(None)

    async def _commit(self, intent: tuple[Entry, Reservation] | None) -> bool:
        """Store what is unsaved, and then the intent. False if only that was refused."""
        entries, usage, admitted = self._unsaved[:], self.usage, True
        if intent or any(entry.kind == "response" for entry in entries):
            recorded = await self._store.record(
                self.id,
                entries,
                intent,
                thread_id=self._brief.thread_id,
                now=self._now(),
            )
            if not recorded:
                raise Superseded
            admitted = recorded.admitted
            if recorded.budgets is not None:
                self.budgets = recorded.budgets
        elif not await self._store.append(self.id, *entries):
            raise Superseded
        if entries:
            del self._unsaved[: len(entries)]
            self.saved, self.saved_usage = entries[-1].seq, usage
            self._speech.saved(*entries)
            self._pass_on()
        return admitted

    async def read_budgets(self) -> list[SharedBudget]:
        """Renew `budgets`, with all of this turn's spend in them."""
        thread_id, ledger = self._brief.thread_id, self._store.ledger
        if self.budgets or await ledger.over(thread_id, self._now()):
            if self.usage != self.saved_usage:
                await self.save()
            self.budgets = await ledger.over(thread_id, self._now())
        return self.budgets

    async def read_uncounted(self) -> list[tuple[str, str]]:
        ledger = self._store.ledger
        return await ledger.uncounted(await self.read_budgets(), self._now())

    async def thread_of(self, journal: str) -> str | None:
        return await self._store.owners.thread_of(journal)

    async def mark_uncounted(self, prefixes: list[str]) -> None:
        await self._store.ledger.mark_uncounted(self.id, prefixes, self._now())

    async def read(self, **which: Any) -> list[Entry]:
        if any(entry.kind != "attempt" for entry in self._unsaved):
            await self.save()
        return await self._store.read(self.id, **which)

    async def settle(self) -> None:
        """Charge each request that was sent and never answered, at its most, and save."""
        async with self._lock:  # an intent may be on its way to the disk
            responses = self.cut_off()
        for response in responses:
            await self.write(**response)
        if any(self._speech.pieces):
            await self.write(kind="cut", failed=True)
        await self.save()

    def add(self, entry: Entry) -> None:
        self.position, turn = entry.seq, self._brief.turn
        since_reminder = entry.seq > turn.reminded_at
        if entry.turn != turn.id:
            self._take_over_spend(entry)
            return
        if entry.kind == "reply" and not since_reminder:
            return
        self._speech.hear(entry)
        if entry.deferred_to:
            self.deferred.append(entry.deferred_to)
        if entry.kind in ("message", "event", "sub_goal"):
            self.last_message = max(self.last_message, entry.message_seq)
        elif entry.kind == "result" and (intent := self.calls.get(entry.ref)):
            self._compare(intent, entry, since_reminder)
        super().add(entry)

    def _take_over_spend(self, entry: Entry) -> None:
        """Charge another turn's entry to this one, though not as a request of its own.

        Such an entry lies past the thread's position only if the thread has forgotten it, as it
        does when its workflow is reset.
        """
        if entry.usage:
            usage = entry.usage.model_copy(update={"requests": 0})
            super().add(entry.model_copy(update={"usage": usage}))

    def _compare(self, intent: Entry, result: Entry, since_reminder: bool) -> None:
        # How a call fails is no news, and neither is what is left of the budget.
        telling = not result.failed and result.name != GoalGet.name
        seen = mark(f"{result.name} {intent.text}", (result.data or result.text) if telling else "")
        if seen not in self._seen:
            self.repeats, self.acted = 0, self.acted or since_reminder
        elif self._compared_at != self.usage.requests:
            self.repeats += 1
        self._compared_at = self.usage.requests
        self._seen.add(seen)
        if not result.failed and result.name not in TOOLS:
            self.marks.append(seen)
