"""`say`: a message, and its answer."""

import asyncio
import uuid
from contextlib import aclosing, suppress
from datetime import UTC, datetime

from ...client.thread import Thread
from ...errors import GoalError, NoThread, Refused, Unanswered
from ...journal.events import Cursor
from ..inputs import read
from ..names import RUN_QUEUE, Serving
from ..session import Session
from ..terminal import tell, warn
lazy from ...workspace.history import changes_of
lazy from ..see.live import INTERRUPTED, Screen
lazy from ..start.attend import attend
lazy from ..start.saved_agent import SavedAgent


async def say(message: str, thread_id: str | None, queue: str | None, new: bool) -> int:
    if not (message := read("-") if message == "-" else message).strip():
        raise Refused("invalid", "The message is blank.")
    async with Session() as session:
        thread = await session.thread(thread_id, queue, whole=new)
        if not (new or await thread.exists()):  # a typo would start a chat
            raise NoThread(thread.id, "To start a chat on it, add --new.")
        if new:
            await thread.reuse()
        if new or not (await thread.task_queue()).startswith(RUN_QUEUE):
            return await _exchange(session, thread, message)
        if not (agent := await SavedAgent.of(session, thread)):
            return await _exchange(session, thread, message)
        was_complete = (await thread.listing()).phase == "complete"
        async with agent.running(thread):
            code = await _exchange(session, thread, message, is_served=True)
            if not code and (was_complete or agent.is_here):
                code = await _show_outcome(thread)
            if agent.is_here and code < INTERRUPTED:
                await agent.finish_list()
        return code


async def _show_outcome(thread: Thread) -> int:
    screen = Screen(Serving(await thread.task_queue()))
    screen.state = await thread.state()  # what came before is not shown again
    screen.answered = screen.state.turn.number if screen.state.turn else 0
    code = await attend(thread, screen.following(thread), screen)
    if changes := changes_of(await thread.folder(), (await thread.listing()).goal_id):
        tell(changes.summary())
    return code


async def _exchange(
    session: Session, thread: Thread, message: str, *, is_served: bool = False
) -> int:
    sent, message_id = datetime.now(UTC), uuid.uuid4().hex
    await thread.user_turn(message, id=message_id)
    turn = (state := await thread.state()).turn
    replies = [asyncio.create_task(thread.say(message, id=message_id))]
    if turn and turn.goal_id and turn.started_at < sent:
        first = _first_words(thread, message_id, Cursor.within(state.journal, turn.journal_start))
        replies.append(asyncio.create_task(first))
    try:
        while not (
            done := (await asyncio.wait(replies, timeout=1, return_when="FIRST_COMPLETED"))[0]
        ):
            if not is_served and await session.remark_if_idle(thread):
                warn("The message is queued.")
                return 5
        tell(done.pop().result())
    except Unanswered as cause:
        warn(str(cause))
        return 4
    finally:
        for reply in replies:
            reply.cancel()
    return 0


async def _first_words(thread: Thread, message_id: str, after: Cursor) -> str:
    """What the model says next. In a running turn that is the answer, and the reply is not."""
    heard = False
    with suppress(GoalError):  # this machine does not see the journal, so the reply has to do
        async with aclosing(thread.events(after=str(after))) as events:
            async for event in events:
                if heard and event.kind == "response" and event.text and not event.failed:
                    return event.text
                heard |= (event.kind, event.id) == ("message", message_id)
    return await asyncio.Future[str]()
