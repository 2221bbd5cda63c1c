"""The agent behind `--acp`: a coding agent that speaks the Agent Client Protocol.

It is started for each turn and ended after it, so a goal that waits holds no process, and a turn
after a restart is like any other.
"""

import asyncio
import re
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ...errors import GoalError, Permanent, Transient, Unusable
from ...hooks import Case, Ruling
from ...provider_errors import taken_out
from ...rules.text import KB, clip, headline
from ...turn.turn import Turn, TurnResult
from ...workspace.prepared import Ran
from ...workspace.sandbox import Sandbox
from ...workspace.shadow import Shadow
from ...workspace.workspace import Workspace
from .. import rulings
from . import failures, launching, presets, turn_socket
from .usage import Counting, ReportedUsage
from .watchdog import watching

try:
    import acp
    from acp import schema
    from acp.core import ClientSideConnection
except ImportError:
    raise GoalError("--acp needs threadgoal's acp extra. Install it with that.") from None

from .acp_client import JudgeClient, StoredSession, TurnClient
from .acp_policy import SERVER, Policy

START_WITHIN = 120
CANCEL_WITHIN = 0.6
AUTH_REQUIRED = -32000
# Its adapter passes on the cost of the process, where the protocol asks for that of the session.
PER_PROCESS = re.compile(r"claude-(agent|code)-acp")
# -P, or a file in the workspace could stand in for one of our modules.
MCP_ARGS = ["-P", "-m", "threadgoal", "mcp"]


@dataclass(frozen=True)
class _Session:
    """How a session is opened. With no socket, it has none of our tools."""

    launch: presets.Launch
    socket: Path | None
    has_tools: asyncio.Event | None = None
    stand_in: Shadow | None = None

    def terms(self, folder: Path | None) -> dict[str, Any]:
        variable = schema.EnvVariable(name=turn_socket.TURN, value=str(self.socket))
        tools = schema.McpServerStdio(
            name=SERVER, command=sys.executable, args=MCP_ARGS, env=[variable]
        )
        servers = [tools] if self.socket else []
        return {"cwd": str(folder), "mcp_servers": servers, **self.launch.meta}


class AcpAgent:
    """Runs each turn as one prompt to the agent's session."""

    sees_check = True
    tools_within: float = 15
    """How long the prompt waits for the agent to fetch our tools. Codex would start without."""

    def __init__(
        self,
        command: str,
        workspace: Workspace | Path,
        *,
        allow_shell: bool,
        sandbox: Sandbox | None = None,
    ) -> None:
        self._launch = launch = presets.resolve(command, allow_shell=allow_shell)
        self._judges_launch, self._sandbox = presets.resolve(command, allow_shell=False), sandbox
        self._command, self._workspace = launch.command, Workspace.of(workspace)
        self._policy = Policy(self._workspace, allow_shell, launch.reads_by_shell, bool(sandbox))
        self._counting = Counting("Use an agent that reports it.")

    async def __call__(self, turn: Turn) -> TurnResult:
        try:
            async with self._counting.run(turn) as usage:
                return TurnResult(reply=await self._run(turn, usage), remind=True)
        except Unusable:  # the session holds what the provider refused
            await StoredSession().write(turn)
            raise

    async def judge(self, turn: Turn, case: Case) -> list[Ruling]:
        """A new session, with none of our tools, that sees an empty folder as its workspace."""
        work = clip(await rulings.work(turn, case), rulings.EVIDENCE)
        way = f"Use no tool. {rulings.IN_LINES}"
        text = f"{rulings.INSTRUCTIONS}\n{rulings.request(rulings.brief(case), work, way)}"
        with TemporaryDirectory(prefix="threadgoal-", ignore_cleanup_errors=True) as empty:
            async with self._counting.run(turn) as usage:
                client = JudgeClient(usage, self._policy)
                session = _Session(self._judges_launch, None, stand_in=Shadow(Path(empty)))
                answer = await self._converse(client, session, lambda: text)
        if given := rulings.read(answer, case):
            return given
        raise rulings.none_in(answer)

    async def _run(self, turn: Turn, usage: ReportedUsage) -> str:
        has_tools = asyncio.Event()
        client = TurnClient(usage, self._policy, await StoredSession.read(turn))
        async with turn_socket.serve(usage, has_tools.set) as socket:
            session = _Session(self._launch, socket, has_tools)
            return await self._converse(client, session, lambda: turn.prompt)

    async def _converse(
        self, client: TurnClient, session: _Session, text: Callable[[], str]
    ) -> str:
        """Start the agent, give it one prompt, and return its reply."""
        log, usage, launch = deque[bytes](maxlen=4), client.usage, session.launch
        pipes: dict[str, Any] = dict.fromkeys(
            ("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE
        )
        env = launch.env | (launch.confined_env if self._sandbox else {})
        where = (self._workspace, self._sandbox, session.socket, usage.gateway)
        async with (
            client.turn.working("running the coding agent"),
            launching.prepared(launch.command, *where, env, session.stand_in) as prepared,
            prepared.spawn(**pipes) as child,
        ):
            assert child.stdin and child.stderr
            logging = asyncio.create_task(_keep_end(child.stderr, log))
            agent = ClientSideConnection(
                lambda _: client,  # type: ignore[arg-type,return-value]  # the rest is optional
                child.stdin,
                child.stdout,
                observers=[client.overhear],
            )
            try:
                async with agent:
                    modes = await self._open(agent, client, session.terms(prepared.cwd))
                    if modes and launch.mode in (mode.id for mode in modes.available_modes):
                        await agent.set_session_mode(
                            session_id=client.saved.session, mode_id=launch.mode
                        )
                    with suppress(TimeoutError):
                        if session.has_tools:
                            await asyncio.wait_for(session.has_tools.wait(), self.tools_within)
                    await usage.begin()
                    async with watching(usage, lambda: client.heard_at):
                        await _prompt(agent, client, text())
            except acp.RequestError as error:
                raise _translate(error) from error
            except ConnectionError:
                await asyncio.wait([logging], timeout=1)
                said = clip(b"".join(log).decode(errors="replace").strip(), KB)
                said = Ran(None, said, await prepared.lacks(said)).told
                raise GoalError(
                    f"The agent exited early. Check that {headline(self._command)!r} starts an "
                    f"ACP agent. {said}".strip()
                ) from None
            finally:
                logging.cancel()
        return client.reply.strip()

    async def _open(
        self, agent: ClientSideConnection, client: TurnClient, terms: dict[str, Any]
    ) -> schema.SessionModeState | None:
        """Take up the thread's session where the agent can, or else begin one. Give its modes."""
        saved = client.saved
        try:
            async with asyncio.timeout(START_WITHIN):
                hello = await agent.initialize(acp.PROTOCOL_VERSION)
                name = hello.agent_info.name if hello.agent_info else ""
                client.agent_name = name
                _require_usable(name, hello.protocol_version, client.usage)
                can = hello.agent_capabilities
                resumes = can and can.session_capabilities and can.session_capabilities.resume
                if saved.session and can and (resumes or can.load_session):
                    take_up = agent.resume_session if resumes else agent.load_session
                    try:
                        taken_up = await take_up(session_id=saved.session, **terms)
                    except acp.RequestError as error:
                        # Any other error means another agent's session, or another machine's.
                        if error.code == AUTH_REQUIRED or isinstance(_known(error), Transient):
                            raise
                    else:
                        afresh = saved.per_process or PER_PROCESS.search(name)
                        fresh = StoredSession(session=saved.session, per_process=True)
                        await client.save(fresh if afresh else saved)
                        return taken_up.modes
                session = await agent.new_session(**terms)
        except TimeoutError:
            raise Permanent(
                f"The agent opened no session in {START_WITHIN} s. "
                f"Check that {headline(self._command)!r} starts an ACP agent."
            ) from None
        await client.save(StoredSession(session=session.session_id))
        return session.modes


def _require_usable(name: str, version: int, usage: ReportedUsage) -> None:
    if version != acp.PROTOCOL_VERSION:
        raise Permanent(f"The agent speaks ACP {version}, and threadgoal {acp.PROTOCOL_VERSION}.")
    if name == "OpenCode":
        usage.distrust("token", "OpenCode reports the tokens of only a turn's last request.")


async def _prompt(agent: ClientSideConnection, client: TurnClient, text: str) -> None:
    session = client.saved.session
    client.prompted = True
    answer = asyncio.create_task(
        agent.prompt(session, [schema.TextContentBlock(type="text", text=text)])
    )
    answer.add_done_callback(lambda _: client.updates.put_nowait(None))
    try:
        await client.follow()
    finally:
        client.stopping = True
        # An agent that is cancelled saves its session and says what it spent, given a moment.
        # Gemini CLI instead forgets all that it did for the prompt, so it is cancelled only if its
        # report is needed.
        forgets = client.agent_name == "gemini-cli" and client.usage.metered
        with suppress(ConnectionError, TimeoutError, acp.RequestError):
            async with asyncio.timeout(CANCEL_WITHIN):
                if not (answer.done() or forgets):
                    await agent.cancel(session)
                    await answer
        if not (answer.cancel() or answer.cancelled()):
            answer.exception()  # so that asyncio does not log it, if the turn is being stopped
        await client.settle()
    if answer.result().stop_reason == "refusal":
        said = f"The agent refused to go on. {headline(client.reply, 500)}".strip()
        raise Unusable(taken_out(said)) if client.usage.worked else Permanent(said)
    if client.broke:
        said = client.reply.strip()
        raise failures.in_output(said) or GoalError(f"The agent said: {clip(said, KB)}")


async def _keep_end(stream: asyncio.StreamReader, log: deque[bytes]) -> None:
    while chunk := await stream.read(4 * KB):
        log.append(chunk)


def _known(error: acp.RequestError) -> GoalError | None:
    return failures.in_error(error.code, str(error), error.data)


def _translate(error: acp.RequestError) -> GoalError:
    said = f"The agent said: {error} {error.data or ''}".strip()
    if error.code == AUTH_REQUIRED:
        return Permanent(f"{said}\nSign in with the agent's own command, or set its key.")
    return _known(error) or GoalError(said)
