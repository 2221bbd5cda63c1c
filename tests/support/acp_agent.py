"""A scripted ACP agent on the official SDK. The scripted model tells it what to do.

Usage: acp_agent.py MODEL_URL SESSIONS_FOLDER running|final|afresh [lists-tools]
The third word says when it reports tokens: as a running total with a cost, or when a prompt ends.
With afresh, the running total is its process's, as with Claude Code.
With lists-tools, it starts our MCP server as a session opens, as real agents do.
"""

import asyncio
import json
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import acp
from acp import schema
from tiny_loop import loop, work

URL, SESSIONS, REPORTS, *FLAGS = sys.argv[1:]
DOLLARS_PER_TOKEN = 1e-5


class Response(schema.PromptResponse):
    usage: schema.Usage | None = None


class ScriptedAgent:
    def on_connect(self, client):
        self.client, self.mcp = client, None

    async def initialize(self, protocol_version, **rest):
        can = schema.AgentCapabilities(load_session=True)
        name = "@agentclientprotocol/claude-agent-acp" if REPORTS == "afresh" else "scripted"
        return schema.InitializeResponse(
            protocol_version=protocol_version,
            agent_capabilities=can,
            agent_info=schema.Implementation(name=name, version="1"),
        )

    async def new_session(self, mcp_servers, **rest):
        self.id, self.server = uuid.uuid4().hex, next(iter(mcp_servers), None)
        self.session = {"messages": [], "tokens": 0}
        await self.list_tools()
        return schema.NewSessionResponse(session_id=self.id)

    async def load_session(self, session_id, mcp_servers, **rest):
        if (busy := Path(SESSIONS, "busy")).exists():
            busy.unlink()
            raise acp.RequestError(-32004, "Overloaded")
        if not (saved := Path(SESSIONS, session_id)).exists():
            raise acp.RequestError.session_not_found(session_id)
        self.id, self.server = session_id, mcp_servers[0]
        self.session = json.loads(saved.read_text())
        self.session["tokens"] *= REPORTS != "afresh"
        await self.did("edit", f"Replayed {uuid.uuid4()}")
        await self.list_tools()
        return schema.LoadSessionResponse()

    async def list_tools(self):
        if "lists-tools" in FLAGS and self.server:
            await self.ask_mcp("tools/list")

    async def prompt(self, prompt, **rest):
        messages, before = self.session["messages"], self.session["tokens"]
        messages.append({"role": "user", "content": prompt[0].text})
        self.task = asyncio.create_task(loop(URL, messages, self.run_tool, self.charge))
        await asyncio.wait([self.task])
        Path(SESSIONS, self.id).write_text(json.dumps(self.session))
        if not self.task.cancelled():
            text = schema.TextContentBlock(type="text", text=self.task.result())
            await self.tell(schema.AgentMessageChunk, content=text)
        return Response(
            stop_reason="cancelled" if self.task.cancelled() else "end_turn",
            usage=schema.Usage(total_tokens=self.session["tokens"] - before),
        )

    async def cancel(self, **rest):
        self.task.cancel()

    async def tell(self, kind, /, **fields):
        tag = kind.model_fields["session_update"].default
        await self.client.session_update(self.id, kind(session_update=tag, **fields))

    async def did(self, kind, title, output=None):
        made = {"tool_call_id": uuid.uuid4().hex}
        await self.tell(schema.ToolCallStart, title=title, kind=kind, **made)
        await self.tell(schema.ToolCallProgress, status="completed", raw_output=output, **made)
        return title

    async def charge(self, tokens):
        self.session["tokens"] = total = self.session["tokens"] + tokens
        if REPORTS != "final":
            cost = schema.Cost(amount=total * DOLLARS_PER_TOKEN, currency="USD")
            totals = {"cumulative_usage": schema.CumulativeUsage(total_tokens=total), "cost": cost}
            await self.tell(schema.UsageUpdate, used=tokens, size=200_000, **totals)

    async def run_tool(self, name, args):
        match name:
            case "work":
                return await self.did("edit", work("."))
            case "unasked":
                return await self.did(**args)
            case "run":
                if args["edits"]:
                    work(".")
                return await self.did("execute", "make", f"Took {uuid.uuid4()} s.")
            case "plan":
                entries = [
                    schema.PlanEntry(content=content, status=status, priority="medium")
                    for content, status in args.items()
                ]
                return await self.tell(schema.AgentPlanUpdate, entries=entries)
            case "ask":
                kinds = ("allow_always", "allow_once", "reject_always", "reject_once")
                options = [schema.PermissionOption(option_id=k, name=k, kind=k) for k in kinds]
                wanted = schema.ToolCallUpdate(tool_call_id=uuid.uuid4().hex, **args)
                answer = await self.client.request_permission(self.id, wanted, options)
                return getattr(answer.outcome, "option_id", "cancelled")
            case "ask_when_cancelled":
                with suppress(asyncio.CancelledError):
                    Path("waiting").touch()
                    await asyncio.Event().wait()
                answer = await self.run_tool("ask", args)
                Path("answer").write_text(answer)
                raise asyncio.CancelledError
            case "fail":
                self.session["messages"].pop()  # the call gets no result
                raise acp.RequestError(**args)
            case "spawn":
                child = await asyncio.create_subprocess_exec("sleep", "300", start_new_session=True)
                return str(child.pid)
        result = await self.ask_mcp("tools/call", name=name, arguments=args)
        await self.did("other", f"threadgoal_{name}")
        return result["content"][0]["text"]

    async def ask_mcp(self, method, **params):
        """By hand, as importing the MCP SDK here would add a second to each turn."""
        if not self.mcp:
            env = {variable.name: variable.value for variable in self.server.env}
            pipes = dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE)
            command = (self.server.command, *self.server.args)
            self.mcp = await asyncio.create_subprocess_exec(*command, env=env, **pipes)
            hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
            await self.ask_mcp("initialize", clientInfo={"name": "x", "version": "1"}, **hello)
            self.mcp.stdin.write(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}\n')
        request = {"jsonrpc": "2.0", "id": uuid.uuid4().hex, "method": method, "params": params}
        self.mcp.stdin.write(json.dumps(request).encode() + b"\n")
        return json.loads(await self.mcp.stdout.readline())["result"]


asyncio.run(acp.run_agent(ScriptedAgent()))
