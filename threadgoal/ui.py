"""Serves a thread's events to a browser as AG-UI, from FastAPI or Starlette."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from typing import Any

from pydantic import ValidationError
from pydantic_ai import messages as m

from .client.thread import Thread
from .errors import GoalError, Refused
from .journal.events import Cursor, Event

try:
    from ag_ui import core
    from pydantic_ai.ui.ag_ui import AGUIEventStream
    from starlette.requests import Request
    from starlette.responses import StreamingResponse
except ImportError as error:
    raise GoalError("Serving AG-UI needs threadgoal's ui extra.") from error

_NO_GOAL: dict[str, Any] = {
    "objective": None,
    "phase": None,
    "detail": "",
    "question": None,
    "approvals": [],
    "outcome": None,
}


async def ag_ui(
    thread: Thread, request: Request, *, show: Callable[[Event], bool] = lambda event: True
) -> StreamingResponse:
    """The response to a request for the thread's events. `show` chooses among them.

    A GET, as from an `EventSource`, stays open. A POST, as from an AG-UI client, is a run that
    ends when the work stops. Either goes on from where that reader left off.
    """
    after = request.headers.get("last-event-id") or request.query_params.get("after")
    run = await _run_input(request) if request.method == "POST" else None
    if run and isinstance(run.state, dict) and run.state.get("cursor"):
        after = str(run.state["cursor"])
    if after and after != "now":
        Cursor.parse(after)
    await thread.listing()  # once the response has begun, it is too late for a 404
    events = thread.events(after=after, until="stop" if run else None)
    encoder = _Encoder(run) if run else _Encoder(thread_id=thread.id)
    response = encoder.streaming_response(encoder.frames(events, show, after in (None, "", "now")))
    response.headers.update({"cache-control": "no-store", "x-accel-buffering": "no"})
    return response


async def _run_input(request: Request) -> core.RunAgentInput:
    try:
        return core.RunAgentInput.model_validate_json(await request.body())
    except ValidationError as error:
        cause = f"The body is not the input of an AG-UI run: {error.errors()[0]['msg']}"
        raise Refused("invalid", cause) from None


class _Encoder(AGUIEventStream[None, str]):
    """Pydantic AI's encoder, with message ids that are the same on every connection."""

    _is_speaking = False

    def new_message_id(self) -> str:
        return self.message_id

    def encode_event(self, event: Any) -> str:
        return event if isinstance(event, str) else super().encode_event(event)

    async def frames(
        self, events: AsyncGenerator[Event], show: Callable[[Event], bool], is_new: bool
    ) -> AsyncIterator[Any]:
        async for started in self.before_stream():
            yield started
        if is_new:
            yield core.StateSnapshotEvent(snapshot=_NO_GOAL | {"todos": []})
        try:
            async with aclosing(events):
                async for event in events:
                    if show(event) and (told := [each async for each in self._translate(event)]):
                        yield self._with_cursor(told, event.cursor)
        except GoalError as error:  # only a refusal is fit for a customer's eyes
            cause = str(error) if isinstance(error, Refused) else "The events cannot be read now."
            yield core.RunErrorEvent(message=cause)
            return
        for stream in (self._fall_silent(), self.after_stream()):
            async for last in stream:
                yield last

    def _with_cursor(self, told: list[core.BaseEvent], cursor: str) -> str:
        """One write. An `EventSource` sends back the last id, and an AG-UI client its state."""
        if self.run_input:
            told.append(_set(cursor=cursor))
        *frames, last = map(self.encode_event, told)
        return f"{''.join(frames)}id: {cursor}\n{last}"

    async def _translate(self, event: Event) -> AsyncIterator[core.BaseEvent]:
        if event.kind == "text" and self._is_speaking and self.message_id == event.id:
            streams = [self.handle_text_delta(m.TextPartDelta(event.text))]
        elif event.turn:
            streams = [self._fall_silent(), self._begin(event)]
        else:  # what the host does meanwhile does not end the agent's message
            streams = []
        for stream in streams:
            async for each in stream:
                yield each
        for each in _beside_messages(event):
            yield each

    async def _fall_silent(self) -> AsyncIterator[core.BaseEvent]:
        if self._is_speaking:
            self._is_speaking = False
            async for each in self.handle_text_end(m.TextPart("")):
                yield each

    async def _begin(self, event: Event) -> AsyncIterator[core.BaseEvent]:
        call_id, streams = f"{event.turn}/{event.id}", []
        if event.kind == "text":
            self.message_id, self._is_speaking = event.id, True
            streams = [self.handle_text_start(m.TextPart(event.text))]
        elif event.kind == "tool":
            self.message_id = f"call-{event.cursor}"
            call = m.ToolCallPart(event.name, event.text, call_id)
            streams = [self.handle_tool_call_start(call), self.handle_tool_call_end(call)]
        elif event.kind == "result":
            self.message_id = f"result-{event.cursor}"
            result = m.ToolReturnPart(event.name, event.text, call_id)
            result.outcome = "failed" if event.failed else "success"
            streams = [self.handle_function_tool_result(m.FunctionToolResultEvent(result))]
        for stream in streams:
            async for each in stream:
                yield each


def _beside_messages(event: Event) -> list[core.BaseEvent]:
    """The events that Pydantic AI has no counterpart of."""
    match event.kind:
        case "message":
            return [
                core.TextMessageStartEvent(message_id=event.id, role="user"),
                core.TextMessageContentEvent(message_id=event.id, delta=event.text),
                core.TextMessageEndEvent(message_id=event.id),
            ]
        case "abandoned":
            return [core.CustomEvent(name="abandoned", value={"messageId": event.id})]
        case "response" if event.usage:
            return [core.CustomEvent(name="usage", value=event.usage.model_dump())]
        case "goal":
            return [_set(**_NO_GOAL | {"objective": event.text})]
        case "phase":
            outcome = {} if event.name == "complete" else {"outcome": None}
            return [_set(phase=event.name, detail=event.text, question=None, **outcome)]
        case "question":
            return [_set(question=event.text)]
        case "todos":
            return [_set(todos=[todo.model_dump() for todo in event.todos or []])]
        case "attempt":
            return [_set(approvals=[])]
        case "approval":
            return [
                _set(**{"approvals/-": {"id": event.id, "tool": event.name, "args": event.text}})
            ]
        case "outcome":
            return [_set(outcome={"evidence": event.text, "result": event.result})]
    return []


def _set(**fields: object) -> core.BaseEvent:
    changes = [{"op": "add", "path": f"/{name}", "value": value} for name, value in fields.items()]
    return core.StateDeltaEvent.model_validate({"delta": changes})
