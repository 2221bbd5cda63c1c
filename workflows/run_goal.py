"""A goal as a call: this workflow sets it, waits for the thread's news, and returns the goal."""

import asyncio
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from threadgoal import protocol
from threadgoal.rules import commands
from threadgoal.rules.commands import GoalNews, LookAgain, Pause, SetGoal, Subscribe
from threadgoal.rules.refusal import Refused, validated
from threadgoal.rules.state import Letter
from threadgoal.rules.sub_goals import lineage
from threadgoal.rules.subscribers import check_ups
from threadgoal.rules.text import code_span

from . import post
from .signals import NOTHING, history_is_long, read_payload


@workflow.defn(name=protocol.RUN_WORKFLOW, sandboxed=False)
class RunGoal:
    """Its input is `thread` and the fields of `set_goal`. With only `thread`, it just waits."""

    def __init__(self) -> None:
        self._news: GoalNews | None = None
        self._thread = ""

    @workflow.run
    async def run(self, given: RawValue = NOTHING) -> RawValue:
        try:
            self._thread, first = _opening(read_payload("RunGoal", [given]))
        except Refused as refused:
            raise ApplicationError(refused.message, type=refused.code) from None
        to = protocol.PREFIX + self._thread
        workflow.set_current_details(f"Waiting for the goal of thread {code_span(self._thread)}")
        letters = [Letter.of(to, first)]
        self._post = asyncio.create_task(post.deliver(letters, self._bounce))
        try:
            for pause in check_ups():
                if await post.sleep(pause, "Wait for the goal", until=lambda: bool(self._news)):
                    break
                if history_is_long() and not letters:
                    workflow.continue_as_new(protocol.encode({"thread": self._thread}))
                letters.append(Letter.of(to, LookAgain()))  # it bounces if the thread is gone
        except asyncio.CancelledError:
            if not self._news:
                letters.append(Letter.of(to, Pause(reason="Its caller was cancelled.")))
                await workflow.wait_condition(lambda: not letters)
            raise
        return self._stopped_goal()

    def _stopped_goal(self) -> RawValue:
        assert self._news
        if self._news.closed:
            cause = f"Thread {self._thread} was deleted or closed, or never existed."
            raise ApplicationError(cause, type="no_thread")
        if not self._news.goal:
            cause = f"Thread {self._thread} has no goal to wait for."
            raise ApplicationError(cause, type="no_goal")
        return protocol.encode(self._news.goal)

    def _bounce(self, letter: Letter) -> None:
        self._news = self._news or GoalNews(thread_id=self._thread, closed=True)

    @workflow.signal(name=GoalNews.name)
    def _hear(self, news: RawValue) -> None:
        try:
            heard = validated(GoalNews, read_payload(GoalNews.name, [news]), GoalNews.name)
        except Refused:
            return  # only a thread sends this, and a handler that raised would block the workflow
        self._news = self._news or heard


def _opening(given: Any) -> tuple[str, commands.Command]:
    """The thread, and the signal to begin with. What a thread could refuse is refused here."""
    if not (isinstance(given, dict) and isinstance(given.get("thread"), str)):
        raise Refused("invalid", 'RunGoal takes {"thread": ...} with the fields of set_goal.')
    thread, own = commands.thread_name(given.pop("thread")), workflow.info().workflow_id
    if not given:
        return thread, commands.parse(Subscribe.name, {"workflow_id": own})
    command = commands.parse(SetGoal.name, given | {"subscriber": own})
    assert isinstance(command, SetGoal)
    if lineage(thread):
        raise Refused("not_allowed", f"Thread {thread} is for one sub-goal, and takes no other.")
    if command.id or command.goal_id or thread in (command.after or ()):
        cause = "RunGoal takes no id or goal_id, and its goal cannot come after its own thread."
        raise Refused("invalid", cause)
    return thread, command
