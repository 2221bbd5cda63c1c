"""Our side of an ACP session: turns what the agent reports into todos, progress and usage."""

import asyncio
import json
import time
import uuid
from contextlib import suppress
from typing import Any, Self

from acp import schema
from acp.connection import StreamDirection, StreamEvent
from pydantic import BaseModel, ValidationError

from ...errors import Permanent
from ...rules.text import KB, clip, headline
from ...rules.tools import TodoTool
from ...toolbox import ToolResult
from ...turn.turn import Turn
from .acp_policy import Call, Policy, is_ours
from .notes import newest
from .unrouted import CARRIED
from .usage import NOTE, ReportedUsage

MARKED = {"acp": 1}
KEPT = 32 * KB


class StoredSession(BaseModel):
    """The thread's session, and how much of its running totals is charged already."""

    session: str = ""
    tokens: int = 0
    cost: float = 0
    per_process: bool = False
    """The totals begin at zero each time that the agent is started."""

    @classmethod
    async def read(cls, turn: Turn) -> Self:
        last = await newest(
            turn, lambda entry: entry.numbers not in (NOTE, CARRIED), "memory", "fresh"
        )
        return cls.model_validate_json(last.data) if last and last.numbers == MARKED else cls()

    async def write(self, turn: Turn) -> None:
        await turn.remember(self.model_dump_json(), numbers=MARKED)


class TurnClient:
    """Answers and follows the agent for one turn."""

    def __init__(self, usage: ReportedUsage, policy: Policy, saved: StoredSession) -> None:
        self.saved, self.reply, self.agent_name = saved, "", ""
        self.prompted = self.stopping = False
        self.heard_at = 0.0
        self.broke = False
        """Codex failed. Its adapter gives the error as the reply, and ends as if all is well."""
        # The SDK runs each update as a task and only logs its errors. A queue keeps their order,
        # and lets an error fail the turn.
        self.updates: asyncio.Queue[object] = asyncio.Queue()
        self.usage, self.turn, self._policy = usage, usage.turn, policy
        self._calls: dict[str, Call] = {}
        self._recorded: set[str] = set()
        self._recording: asyncio.Task[None] | None = None
        self._final_tokens, self._counts_as_it_goes = 0, False
        self._said_all, self._follows_plan, self._is_heard = False, True, True

    async def session_update(self, session_id: str, update: object, **meta: Any) -> None:
        if not self.prompted:  # a session that is loaded replays its past
            return
        if isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
            update, self.usage.worked = self._merge(update), True
        if session_id == self.saved.session or isinstance(update, Call):  # not a subagent's plan
            self.updates.put_nowait(update)

    async def request_permission(
        self, tool_call: Call, options: list[schema.PermissionOption], **meta: Any
    ) -> schema.RequestPermissionResponse:
        call = self._merge(tool_call)
        if refusal := self._policy.refusal(call):
            self.updates.put_nowait(
                call.model_copy(update={"status": "failed", "content": None, "raw_output": refusal})
            )
        # Never "always", which would outlast this turn and skip the policy.
        return _chosen("reject_once" if refusal else "allow_once", [] if self.stopping else options)

    def _merge(self, update: Call | schema.ToolCallStart | schema.ToolCallProgress) -> Call:
        """An update carries only the fields that changed."""
        known = self._calls.get(update.tool_call_id) or Call(tool_call_id=update.tool_call_id)
        changed = {name: value for name in Call.model_fields if (value := getattr(update, name))}
        self._calls[update.tool_call_id] = call = known.model_copy(update=changed)
        return call

    def overhear(self, event: StreamEvent) -> None:
        """The SDK drops the `usage` of a prompt's response, so read it off the wire."""
        self.heard_at = time.monotonic()
        match event.direction, event.message.get("result"):
            case StreamDirection.INCOMING, {"stopReason": _, "usage": dict(usage)}:
                with suppress(ValidationError):
                    self._final_tokens = schema.Usage.model_validate(usage).total_tokens

    async def follow(self) -> None:
        """Until the prompt is answered."""
        while update := await self.updates.get():
            match update:
                case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                    self.reply = text if self._said_all else self.reply + text
                    self._said_all = False
                    if self._is_heard:
                        self.turn.stream(text)
                case Call(status="completed" | "failed"):
                    self._said_all = True  # the reply is what the agent says last
                    self._recording = asyncio.create_task(self._record(update))
                    await asyncio.shield(self._recording)
                    self._require_permission(update)
                case schema.AgentPlanUpdate(entries=[_, *_] as entries) if self._follows_plan:
                    await self._plan(entries)
                case schema.SessionInfoUpdate(field_meta={"codex": {"threadStatus": status}}):
                    self.broke = status == {"type": "systemError"}
                case schema.UsageUpdate():
                    await self._charge(update)
                    await self.turn.require_room()

    async def settle(self) -> None:
        """Record the work and usage still queued, however the prompt ended."""
        if self._recording:
            await self._recording
        while not self.updates.empty():
            match update := self.updates.get_nowait():
                case Call(status="completed" | "failed"):
                    await self._record(update)
                case schema.UsageUpdate():
                    await self._charge(update)
        if self._final_tokens and not self._counts_as_it_goes:
            await self.usage.charge(self._final_tokens, None)

    async def save(self, saved: StoredSession) -> None:
        if saved != self.saved:
            self.saved = saved
            await saved.write(self.turn)

    async def _charge(self, update: schema.UsageUpdate) -> None:
        """`used` is the size of the context, not spend. A total of 0 means an unknown price."""
        was = self.saved
        tokens = update.cumulative_usage.total_tokens if update.cumulative_usage else 0
        cost = update.cost.amount if update.cost and update.cost.currency == "USD" else 0
        self._counts_as_it_goes |= tokens > 0
        # A total that fell was counted afresh by this process.
        new_tokens = tokens - was.tokens if tokens >= was.tokens else tokens
        new_cost = cost - was.cost if cost >= was.cost else cost
        now = StoredSession(session=was.session, tokens=tokens or was.tokens, cost=cost or was.cost)
        now.per_process = was.per_process or now.tokens < was.tokens or now.cost < was.cost
        # Together, or an interruption between the two would charge it again next turn.
        await asyncio.shield(
            asyncio.gather(self.usage.charge(new_tokens or None, new_cost or None), self.save(now))
        )

    async def _plan(self, entries: list[schema.PlanEntry]) -> None:
        todos = [{"content": entry.content, "status": entry.status} for entry in entries]
        # An agent never hears that a plan was refused, so it could not mend this one itself.
        for todo in [todo for todo in todos if todo["status"] == "in_progress"][1:]:
            todo["status"] = "pending"
        result = await self.turn.call(TodoTool.name, {"todos": todos}, call_id=uuid.uuid4().hex)
        # Nor has it seen the host's edit that refused it. The next prompt shows that.
        self._follows_plan = not result.failed

    async def _record(self, call: Call) -> None:
        if call.tool_call_id in self._recorded or is_ours(call):  # the bridge journals ours
            return
        self._recorded.add(call.tool_call_id)
        content = [part.model_dump(mode="json", exclude_none=True) for part in call.content or []]
        texts = [part.get("content", {}).get("text") or json.dumps(part) for part in content]
        text, gist = clip("\n".join(texts) or str(call.raw_output or ""), KEPT), None
        if call.kind == "execute":  # its output may differ each time, so the files tell what is new
            gist = await asyncio.to_thread(self._policy.workspace.fingerprint)
        result = ToolResult(text, call.status == "failed", gist)
        if call.kind != "think":
            args = clip(json.dumps(call.raw_input or call.title, ensure_ascii=False), KEPT)
            await self.turn.observed(call.kind or "other", args, result)

    def _require_permission(self, call: Call) -> None:
        ran = (call.kind, call.status) == ("execute", "completed")
        if ran and not self._policy.reads_by_shell and self._policy.refusal(call):
            raise Permanent(
                f"The agent ran a command without permission: {headline(call.title or '')}. "
                "Set the agent to ask first, or start the worker with --allow-shell. Then resume."
            )


class JudgeClient(TurnClient):
    """Follows a session that only answers a question. The thread keeps nothing but its usage."""

    def __init__(self, usage: ReportedUsage, policy: Policy) -> None:
        super().__init__(usage, policy, StoredSession())
        self._follows_plan = self._is_heard = False

    async def request_permission(
        self, tool_call: Call, options: list[schema.PermissionOption], **meta: Any
    ) -> schema.RequestPermissionResponse:
        return _chosen("reject_once", options)

    async def save(self, saved: StoredSession) -> None:
        self.saved = saved

    async def _record(self, call: Call) -> None:
        """Its calls are no part of the work."""

    def _require_permission(self, call: Call) -> None:
        """A command that it runs unasked finds only an empty folder."""


def _chosen(kind: str, options: list[schema.PermissionOption]) -> schema.RequestPermissionResponse:
    if option := next((option for option in options if option.kind == kind), None):
        chosen = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
        return schema.RequestPermissionResponse(outcome=chosen)
    return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
