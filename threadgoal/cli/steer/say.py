"""`say`: a message, and its answer."""

import asyncio
import uuid
from contextlib import aclosing, suppress
from datetime import UTC, datetime

from ...client.thread import Thread
from ...errors import GoalError, NoThread, Refused, Unanswered
from ...journal.events import Cursor
from ..inputs import read
from ..session import Session
from ..terminal import tell, warn


async def say(message: str, thread_id: str | None, queue: str | None, new: bool) -> int:
    if not (message := read("-") if message == "-" else message).strip():
        raise Refused("invalid", "The message is blank.")
    async with Session() as session:
        thread, message_id = await session.thread(thread_id, queue), uuid.uuid4().hex
        if not (new or await thread.exists()):  # a typo would start a chat
            raise NoThread(thread.id, "To start a chat on it, add --new.")
        if new:
            await thread.reuse()
        sent = datetime.now(UTC)
        await thread.user_turn(message, id=message_id)
        turn = (state := await thread.state()).turn
        replies = [asyncio.create_task(thread.say(message, id=message_id))]
        if turn and turn.goal_id and turn.started_at < sent:
            first = _first_words(
                thread, message_id, Cursor.within(state.journal, turn.journal_start)
            )
            replies.append(asyncio.create_task(first))
        try:
            while not (
                done := (await asyncio.wait(replies, timeout=1, return_when="FIRST_COMPLETED"))[0]
            ):
                if await session.remark_if_idle(thread):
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
