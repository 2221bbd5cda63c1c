"""Runs an agent and a check under the real rules, in memory, with no server."""

import asyncio
import copy
import shutil
import tempfile
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any, Self, Unpack

from pydantic_core import to_jsonable_python
from temporalio.common import RawValue

from . import protocol
from .activities import Activities, Wanted
from .client.goals import BudgetTerms
from .client.rpc import ThreadRpc
from .client.thread import Thread
from .client.timeline import AT_WORK, Chronicle, Timeline
from .display.row import Row, listing
from .errors import NoThread
from .hooks import call_hook
from .journal import Journal, SharedBudget
from .journal.owners import Owner
from .journal.shared_budget import renewal
from .journal.usage import Group, UsageRow
from .plugin import GoalPlugin
from .rules import attempts, gate, subscribers, views
from .rules.apply import apply, bounce, receipt
from .rules.brief import Brief, brief
from .rules.commands import parse
from .rules.refusal import Refused, validated
from .rules.state import PREFIX, VERSION, JournalRef, State
from .rules.usage import Usage
from .rules.views import Result, ThreadState


class SimulatedThread(Thread):
    """A `Thread` whose workflow and worker are in this process.

    Its clock stands still until `advance` moves it. With `skip_time`, it jumps over each sleep,
    but not over a wait for an event, or to the next period of a shared budget.
    """

    def __init__(self, thread_id: str = "test", *, skip_time: bool = True) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="threadgoal-")
        self._family = _Family(skip_time, Path(self._folder.name))
        self._become(self._family.add(thread_id))

    def _become(self, workflow: _Workflow) -> None:
        self._workflow, self._store = workflow, workflow.store
        super().__init__(workflow, lambda _: asyncio.sleep(0, workflow.store))

    def sub_goal(self, name: str) -> Self:
        if not (workflow := self._family.members.get(f"{self.id}/{name}")):
            raise NoThread(f"{self.id}/{name}", "No such sub-goal has started.")
        (other := copy.copy(self))._become(workflow)  # noqa: SLF001
        return other

    @property
    def now(self) -> datetime:
        return self._family.now

    @asynccontextmanager
    async def worker(self, plugin: GoalPlugin) -> AsyncIterator[None]:
        """Run the thread's turns with this plugin, as a Temporal worker would."""
        activities = plugin.activities_on(self._store)
        self._workflow.state.worker = activities.facts(plugin.settings)
        events = asyncio.create_task(activities.deliver_events())
        self._family.running = running = asyncio.create_task(self._family.run(activities))
        running.add_done_callback(lambda _: self._family.touch_all())
        try:
            yield
        finally:
            events.cancel()
            running.cancel()
            self._family.running = None
            with suppress(asyncio.CancelledError):
                await running

    async def advance(self, seconds: float = 0) -> ThreadState:
        """Let this much time pass. Returns the state once the thread has nothing more to do."""
        family, until = self._family, self.now + timedelta(seconds=seconds)
        while True:
            stirred = family.stirred
            family.raise_failure()
            await self._look_for_room()
            if family.is_at_rest():
                states = [member.state for member in family.members.values()]
                midnights = [renewal("day", self.now) for state in states if state.shared_limit]
                wake_at = min(
                    filter(None, [*map(gate.next_wake, states), *midnights]), default=None
                )
                if not wake_at or wake_at > until:
                    break
                family.move_to(wake_at)
            await stirred.wait()
        family.now = max(family.now, until)
        return await self.state()

    async def set_budget(self, prefix: str, **terms: Unpack[BudgetTerms]) -> SharedBudget | None:
        """As `Goals.set_budget`, in this thread's own journal and by its clock."""
        change = validated(protocol.BudgetChange, {"prefix": prefix, **terms}, "set_budget")
        budget = await self._store.ledger.change(change, self.now)
        await self._look_for_room()
        return budget

    async def budgets(self, prefix: str = "") -> list[SharedBudget]:
        return await self._store.ledger.under(prefix, self.now)

    async def usage(
        self,
        *,
        since: date | None = None,
        until: date | None = None,
        by: Group | Sequence[Group] = "thread",
    ) -> list[UsageRow]:
        """As `Goals.usage`, by this thread's clock."""
        return await self._store.usage.read("", since, until, by)

    async def listing(self, *, settled: bool = False) -> Row:
        return listing(self._workflow.state)

    async def exists(self) -> bool:
        return bool(self._workflow.state.receipts)

    async def delete(self, *, without_journal: bool = False) -> None:
        workflow = self._workflow
        if not await self.exists():
            raise NoThread(self.id)
        if self._family.running and (workflow.state.turn or not self._family.is_at_rest()):
            with suppress(Refused):
                await self.pause("The thread is being deleted.", hold=True)
            await self.advance()
        for name in [name for name in self._family.members if name.startswith(f"{self.id}/")]:
            gone = self._family.members.pop(name)
            await gone.store.erase(gone.state.journal.id)
            shutil.rmtree(await gone.folder(), ignore_errors=True)
            gone.start_over()
        subscribers.tell(workflow.state, closed=True)
        self._family.post(workflow)
        await self._store.owners.mark_deleted(self._store.owner)
        await self._store.erase(workflow.state.journal.id)
        shutil.rmtree(await self.folder(), ignore_errors=True)
        workflow.start_over()

    def _timeline(self, journal_id: str) -> Timeline:
        return self._workflow.timeline

    async def _require_possible(self, after: Sequence[str]) -> None:
        """There are no other threads to look at, so a goal waits until `after` is amended."""

    async def _look_for_room(self) -> None:
        """Lift a shared budget's limit if it has room, as the workflow's errand would."""
        for member in list(self._family.members.values()):
            limit = member.state.shared_limit
            if limit and await self._store.ledger.has_room(limit, self.now):
                member.state.meet_shared_limit(None)
                gate.announce_stop(member.state, self.now)
                member.touch()


class _Family:
    """The thread and those of its sub-goals, with their one clock, journal and worker."""

    def __init__(self, skip_time: bool, folder: Path) -> None:
        self.now, self.folder, self._skip_time = datetime.now(UTC), folder, skip_time
        self.journal = Journal(f"{folder}/journal.db")
        self.members: dict[str, _Workflow] = {}
        self.running: asyncio.Task[None] | None = None
        self.stirred = asyncio.Event()
        """It is set, and replaced, whenever a member may have changed."""

    def add(self, thread_id: str) -> _Workflow:
        self.members[thread_id] = _Workflow(thread_id, self)
        return self.members[thread_id]

    def stir(self) -> None:
        self.stirred.set()
        self.stirred = asyncio.Event()

    def touch_all(self) -> None:
        for member in self.members.values():
            member.touch()

    def raise_failure(self) -> None:
        if self.running and self.running.done():
            self.running.result()  # an error in `on_change` fails the test

    async def run(self, activities: Activities) -> None:
        loops: dict[_Workflow, asyncio.Task[None]] = {}
        try:
            while True:
                for member in self.members.values():
                    if member not in loops:
                        loops[member] = asyncio.create_task(member.run(activities))
                        loops[member].add_done_callback(lambda _: self.stir())
                await self.stirred.wait()
                for ended in filter(asyncio.Task.done, loops.values()):
                    ended.result()
        finally:
            for loop in loops.values():
                loop.cancel()
            await asyncio.gather(*loops.values(), return_exceptions=True)

    def post(self, sender: _Workflow) -> None:
        """Deliver its letters. One for a thread outside the family is dropped."""
        while sender.state.letters:
            letter = sender.state.letters.pop(0)
            name = letter.to.removeprefix(PREFIX)
            if letter.signal == "set_goal" and name not in self.members:
                self.add(name).state.worker = sender.state.worker
            if member := self.members.get(name):
                apply(member.state, letter.signal, letter.fields, self.now)
                member.touch()
            elif name.removeprefix(f"{sender.thread_id}/") in sender.state.children:
                bounce(sender.state, letter, self.now)

    def is_at_rest(self) -> bool:
        """Whether nothing more happens until time passes or the host acts."""
        return not any(
            gate.is_ready(state) or (self.running and (state.letters or state.changes))
            for state in (member.state for member in self.members.values())
        )

    def move_to(self, time: datetime) -> bool:
        if is_later := time > self.now:
            self.now = time
            self.touch_all()
        return is_later

    def skip_sleep(self) -> bool:
        """Jump to the next timer, if time may be skipped and every member is waiting."""
        if not (self._skip_time and self.is_at_rest()):
            return False
        states = (member.state for member in self.members.values())
        timers = (gate.next_wake(s) for s in states if not (s.goal and s.goal.wait_event))
        return self.move_to(min(filter(None, timers), default=self.now))


class _Workflow(ThreadRpc):
    """The workflow's main loop, which also answers the client's calls."""

    def __init__(self, thread_id: str, family: _Family) -> None:
        self.thread_id, self._family = thread_id, family
        self._folder = family.folder / uuid.uuid4().hex
        self.store = family.journal.of("", Owner("", thread_id))
        self.state = State(
            version=VERSION, thread_id=thread_id, journal=JournalRef(id=uuid.uuid4().hex)
        )
        self._changed = asyncio.Event()
        self.timeline = _Timeline(self)

    @property
    def now(self) -> datetime:
        return self._family.now

    def start_over(self) -> None:
        """Forget all that the thread knew. The running loop keeps its hold on the state."""
        journal, worker = JournalRef(id=uuid.uuid4().hex), self.state.worker
        blank = State(version=VERSION, thread_id=self.thread_id, journal=journal, worker=worker)
        vars(self.state).update(vars(blank))
        self.timeline = _Timeline(self)
        self.touch()

    def touch(self) -> None:
        self.timeline.update()
        self._family.stir()
        self._changed.set()
        self._changed = asyncio.Event()

    async def run(self, activities: Activities) -> None:
        state = self.state
        while True:
            self._family.post(self)
            while (reports := state.unbilled.oldest()).waiting:
                await activities.journal.usage.add(self.thread_id, reports)
                state.unbilled.forget(reports)
            while state.changes:
                change = state.changes[0]
                change.goal = state.find_goal(change.goal_id)
                if activities.on_change:
                    await call_hook(activities.on_change, change.model_copy(deep=True))
                del state.changes[0]
            due = gate.begin(state, self.now)
            self._family.post(self)
            self.touch()
            if due:
                await self._attempt(activities)
            elif not (state.changes or state.unbilled.waiting or self._family.skip_sleep()):
                await self._changed.wait()

    async def _attempt(self, activities: Activities) -> None:
        feed = _Feed(self)
        crew = await activities.find_crew(Wanted(self.thread_id, feed.brief.kind, feed.brief.goal))
        history = crew.history(self._folder)
        attempt, stage = crew.prepare(feed, self.store, history, activities.emit)

        async def follow() -> None:
            while await self._changed.wait():
                self._family.post(self)
                await feed.catch_up()
                attempt.stopper.review()

        def leave() -> None:
            feed.leaving = True
            attempt.stopper.stop("yielded")

        following = asyncio.create_task(follow())
        outcome = await attempt.run(stage, leave)
        following.cancel()
        outcome.worker = activities.facts(crew.settings)
        attempts.finish(self.state, outcome, self.now)
        if feed.leaving or not self._family.running:
            raise asyncio.CancelledError

    async def send(self, name: str, fields: dict[str, Any], *, todos: bool = False) -> Result:
        command = parse(name, fields)
        command.id = command.id or uuid.uuid4().hex
        apply(
            self.state, name, sent := command.model_dump(mode="json", exclude_unset=True), self.now
        )
        self.timeline.chronicle.command(name, sent, self.now)
        self.touch()
        result = views.result(self.state, command.id, todos).model_copy(deep=True)
        if result.receipt and result.receipt.code:
            raise Refused(result.receipt.code, result.receipt.message)
        return result

    async def query(self, name: str, *args: Any) -> RawValue:
        await asyncio.sleep(0)  # so that a test which polls lets the worker run
        if name == "state":
            return protocol.encode(views.thread_state(self.state))
        if name == "result":
            return protocol.encode(views.result(self.state, args[0], True))
        return protocol.encode(self.state.goal if name == "goal" else receipt(self.state, *args))

    async def journal(self) -> tuple[str, bool]:
        return self.state.journal.id, False

    async def folder(self) -> Path:
        return self._folder

    async def changes(self, *, phase_only: bool = False) -> AsyncIterator[None]:
        while True:
            changed = self._changed
            self._family.raise_failure()
            is_told = not (self._family.running and self.state.changes)  # the hook hears first
            if self.state.turn or is_told:
                yield
            await changed.wait()


class _Timeline(Timeline):
    """Its time is the fence, as the simulated clock stands still."""

    def __init__(self, workflow: _Workflow) -> None:
        super().__init__()
        self._workflow, self.chronicle = workflow, Chronicle()
        self.moments, self.horizon = self.chronicle.moments, 2**62

    def update(self) -> None:
        state, chronicle = self._workflow.state, self.chronicle
        if state.turn and state.turn.stage == "check" and not state.turn.interrupted:
            chronicle.begin_check()
        chronicle.show(listing(state), self._workflow.now)
        chronicle.time, self.busy = state.journal.fence + 1, bool(state.turn)
        self.at_rest = not (self.busy or gate.is_ready(state) or chronicle.row.phase in AT_WORK)

    async def follow(self, changed: Callable[[], None]) -> None:
        async for _ in self._workflow.changes():
            if self._workflow.timeline is not self:
                raise NoThread(self._workflow.thread_id, "It was deleted.")
            changed()


class _Feed:
    """An attempt's connection to the simulated workflow."""

    def __init__(self, workflow: _Workflow) -> None:
        self._workflow, self.leaving = workflow, False
        self.brief = self._current()

    def _current(self) -> Brief:
        current = brief(self._workflow.state)
        assert current
        return current.model_copy(deep=True)

    def now(self) -> datetime:
        return self._workflow.now

    async def catch_up(self) -> None:
        if (current := self._current()) != self.brief:
            self.brief = current

    async def model_call(self, tool: str, args: dict[str, Any], usage: Usage, heard: int) -> Result:
        turn, send = self.brief.turn, self._workflow.send
        await send("report", {"turn": turn.id, "usage": to_jsonable_python(usage)})
        call = {"tool": tool, "args": args, "turn": turn.id, "attempt": turn.attempt}
        result = await send("model_call", call | {"heard": heard}, todos=True)
        await self.catch_up()
        return result
