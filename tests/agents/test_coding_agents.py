"""Real, unmodified coding agents from npm, in the sandbox, against the scripted model."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil
import pytest
from filelock import FileLock

from tests.support.coding_models import AnyFormatServer, Detailed
from tests.support.harness import PROGRAMS, alive, cli, state_when, until
from tests.support.model_server import call
from threadgoal import Sandbox, Settings
from threadgoal.agents.outside.acp import AcpAgent
from threadgoal.display.words import why

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


def opencode(home, url):
    model = {"cost": {"input": 2, "output": 2}, "limit": {"context": 200_000, "output": 8000}}
    options = {"baseURL": f"{url}/v1", "apiKey": "scripted-key"}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"one": model}}
    name = "scripted/one" if url else "anthropic/claude-sonnet-4-6"
    config = {
        "model": name,
        "provider": {"scripted": provider} if url else {},
        "enabled_providers": [name.partition("/")[0]],
        "autoupdate": False,
        "share": "disabled",
    }
    off = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE"]
    return {
        "OPENCODE_CONFIG_CONTENT": json.dumps(config),
        "npm_config_offline": "true",  # or it installs its plugin kit at each start
        **{f"OPENCODE_DISABLE_{name}": "1" for name in off},
    }


def gemini(home, url):
    settings = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "model": {"name": "gemini-2.5-pro"},
    }
    (home / ".gemini").mkdir()
    (home / ".gemini" / "settings.json").write_text(json.dumps(settings))
    if url:  # its own file, which the worker does not read
        own = f"GEMINI_API_KEY=scripted-key\nGOOGLE_GEMINI_BASE_URL={url}\n"
        (home / ".gemini" / ".env").write_text(own)
    return {}


def codex(home, url):
    own = f"""
        model_provider = "scripted"
        model_providers.scripted = {{ name = "scripted", base_url = "{url}/v1" }}
    """
    (home / ".codex").mkdir()
    (home / ".codex" / "config.toml").write_text(f"""
        model = "{"scripted" if url else "gpt-5"}"
        check_for_update_on_startup = false
        analytics.enabled = false
        feedback.enabled = false
        features.plugins = false
        features.apps = false
        tools.update_plan.enabled = true
        {own if url else ""}
    """)
    return {"NO_BROWSER": "1"}


def claude(home, url):
    off = ["AUTOUPDATER", "TELEMETRY", "ERROR_REPORTING"]
    return {
        "ANTHROPIC_MODEL": "claude-sonnet-4-6",
        "ENABLE_TOOL_SEARCH": "false",  # so that the script finds our tools in the request
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
        **{f"DISABLE_{name}": "1" for name in off},
    }


@dataclass
class Program:
    packages: str
    configure: Callable
    shell: Callable
    write: Callable
    budget: str = "token_budget"


DAILY = {
    "@type": "type.googleapis.com/google.rpc.QuotaFailure",
    "violations": [{"quotaId": "GenerateRequestsPerDay"}],
}
PATCH = """apply_patch <<'EOF'
*** Begin Patch
*** Add File: {path}
+{text}
*** End Patch
EOF"""

AGENTS = {
    "opencode": Program(
        "opencode-ai@1.19.6",
        opencode,
        lambda command: call("bash", command=command, description="Run it"),
        lambda path, text: call("write", filePath=str(path), content=text),
        "cost_budget",
    ),
    "gemini": Program(
        "@google/gemini-cli@0.72.0",
        gemini,
        lambda command: call("run_shell_command", command=command),
        lambda path, text: call("write_file", file_path=str(path), content=text),
    ),
    "codex": Program(
        "@agentclientprotocol/codex-acp@2.18.0 @openai/codex@0.182.0",
        codex,
        lambda command: call("exec_command", cmd=command, yield_time_ms=30_000),
        lambda path, text: call("exec_command", cmd=PATCH.format(path=path, text=text)),
    ),
    "claude": Program(
        "@agentclientprotocol/claude-agent-acp@0.119.2",
        claude,
        lambda command: call("Bash", command=command),
        lambda path, text: call("Write", file_path=str(path), content=text),
    ),
}


def install(name):
    packages = AGENTS[name].packages
    folder = PROGRAMS / f"{name}-{packages.split()[0].rpartition('@')[2]}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "installed").exists():
            options = ["--prefix", folder, "--no-package-lock", "--no-audit", "--no-fund"]
            npm = ["npm", "install", "--no-update-notifier", *options, *packages.split()]
            subprocess.run(npm, check=True)
            (folder / "installed").touch()
    return folder / "node_modules" / ".bin"


def ours(name, **args):
    """Each agent gives the tools of an MCP server a prefix of its own."""
    return lambda request: call(
        next(tool for tool in request.tools if "threadgoal" in tool and tool.endswith(name)), **args
    )


@dataclass
class Setup:
    program: Program
    model: AnyFormatServer
    steps: list
    workspace: object
    preset: str
    sandbox: Sandbox

    def agent(self, allow_shell):
        return AcpAgent(self.preset, self.workspace, allow_shell=allow_shell, sandbox=self.sandbox)

    @property
    def requests(self):
        """Those of the agent's loop, and not the ones for a session's title and the like."""
        return [request for request in self.model.requests if request.tools]


@contextmanager
def set_up(name, tmp_path, monkeypatch, *, worker_has_keys):
    program, steps = AGENTS[name], []
    programs = install(name)
    home, workspace = tmp_path / "home", tmp_path / "workspace"
    home.mkdir()
    workspace.mkdir()

    def script(request):
        step = steps.pop(0) if request.tools and steps else "Scripted."
        return step(request) if callable(step) else step

    with AnyFormatServer(script) as model:
        for proxy in [key for key in os.environ if key.lower().endswith("_proxy")]:
            monkeypatch.delenv(proxy)
        env = program.configure(home, None if worker_has_keys else model.url)
        env |= model.env if worker_has_keys else {}
        for key, value in {"HOME": str(home), **env}.items():
            monkeypatch.setenv(key, value)
        monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)
        # Without the gateway, the agent has to reach the model's own port.
        yield Setup(program, model, steps, workspace, name, Sandbox(network=not worker_has_keys))


@pytest.fixture(params=["opencode", "gemini", "codex"])
def real(request, tmp_path, monkeypatch):
    """An agent whose own settings name the model's server, so that there is no gateway."""
    with set_up(request.param, tmp_path, monkeypatch, worker_has_keys=False) as setup:
        yield setup


@pytest.fixture(params=AGENTS)
def routed(request, tmp_path, monkeypatch):
    """An agent that knows of no server and no key. The worker has them."""
    with set_up(request.param, tmp_path, monkeypatch, worker_has_keys=True) as setup:
        yield setup


async def test_the_gateway_stops_it_within_a_hundredth_of_its_budget(routed, thread, serve):
    model, budget = routed.model, 200_000

    def work(request):
        """Work while two more requests fit, then write until the gateway's cap cuts it off."""
        if budget - model.bill > 2 * model.input_tokens(request) + 2000:
            return routed.program.shell(f"echo {len(model.requests)} >> steps")
        return " ".join(f"w{number}" for number in range(100_000))

    routed.steps += [work] * 50
    async with serve(routed.agent(allow_shell=True)):
        await thread.set_goal("Count for ever", token_budget=budget)
        goal = await thread.wait()
    assert (goal.status, goal.turns_used) == ("budget_limited", 1), goal.halt
    assert goal.tokens_used == model.bill == pytest.approx(budget, rel=0.01)
    assert len((routed.workspace / "steps").read_text().split()) > 3
    assert all("scripted-key" in str(request.headers) for request in model.requests)


async def test_it_goes_on_through_a_new_gateway_after_the_request_limit(routed, thread, serve):
    shell = routed.program.shell
    routed.steps += [shell(f'echo "{n} $ANTHROPIC_API_KEY" >> steps') for n in ("heron", 2, 3)]
    routed.steps += [ours("goal_complete", evidence="Counted."), "Done."]
    async with serve(routed.agent(allow_shell=True), settings=Settings(max_requests=3)):
        await thread.set_goal("Count to three", cost_budget=20)
        goal = await thread.wait()
    assert goal.status == "complete" and goal.turns_used > 1, goal.halt
    assert "heron" in routed.requests[-1].text  # a new process, the same session
    assert goal.tokens_used == routed.model.bill and goal.cost_used > 0
    assert "scripted-key" not in (routed.workspace / "steps").read_text()


@pytest.mark.parametrize("routed", ["opencode"], indirect=True)
async def test_opencode_reaches_gemini_through_the_gateway(routed, thread, serve, monkeypatch):
    config = json.loads(os.environ["OPENCODE_CONFIG_CONTENT"])
    config |= {"model": "google/gemini-2.5-pro", "enabled_providers": ["google"]}
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", json.dumps(config))
    routed.steps += [ours("goal_complete", evidence="Read."), "Done."]
    async with serve(routed.agent(allow_shell=False)):
        await thread.set_goal("Read it", token_budget=1_000_000)
        goal = await thread.wait()
    assert (goal.status, goal.tokens_used) == ("complete", routed.model.bill), goal.halt


async def test_it_finishes_a_goal_in_two_turns_with_todos_and_a_check(real, thread, serve):
    notes, program = real.workspace / "notes.md", real.program
    real.steps += [
        ours("todo", todos=[{"content": "Write notes.md", "status": "in_progress"}]),
        program.write(notes, "v2"),
        "The notes are drafted.",
        ours("todo", todos=[{"content": "Write notes.md", "status": "completed"}]),
        ours("goal_complete", evidence="notes.md names v2."),
        "All done.",
    ]
    async with serve(real.agent(allow_shell=False), check=f"grep v2 {notes}"):
        await thread.set_goal("Write notes.md", **{program.budget: 1_000_000})
        goal = await thread.wait()
        state = await thread.state()
    assert (goal.phase, goal.verified_by, goal.turns_used) == ("complete", "check", 2), goal.halt
    assert [turn.reply for turn in state.turns] == ["The notes are drafted.", "All done."]
    assert state.todos.markdown == "- [x] Write notes.md"
    assert "The notes are drafted." in real.requests[3].text  # a new process, the same session
    billed = sum(request.billed for request in real.requests)
    if program.budget == "token_budget":
        assert goal.tokens_used == billed
    else:
        assert goal.cost_used == pytest.approx(billed * 2 / 1e6) and goal.tokens_used < billed


async def test_a_pause_in_mid_turn_ends_it_with_what_it_started(routed, thread, serve):
    def sleeper():
        """By its name, as a sandbox gives it another process id than the one it has here."""
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if process.cmdline() == ["sleep", "300"]:
                    return process
        return None

    routed.steps += [
        routed.program.shell("echo heron > /tmp/a && cp /tmp/a a"),
        routed.program.shell("exec sleep 300"),
    ]
    routed.steps += [ours("goal_complete", evidence="Done."), "Done."]
    async with serve(routed.agent(allow_shell=True)):
        await thread.set_goal("Wait for the build")
        line = (await until(sleeper, 120)).parents()
        top = next(process for process in line if process.ppid() == os.getpid())
        family = [process.pid for process in (top, *top.children(recursive=True))]
        await thread.pause()
        paused = time.monotonic()
        await until(lambda: not any(map(alive, family)))
        assert time.monotonic() - paused < 1.5
        state = await state_when(thread, lambda s: not s.turn)
        assert (state.goal.status, state.turns[-1].ending) == ("paused", "interrupted")
        assert len(routed.requests) == 2
        await thread.resume()
        assert (await thread.wait()).status == "complete"
    assert (routed.workspace / "a").exists() and "heron" in routed.requests[-1].text  # one session


async def test_by_default_it_edits_the_workspace_and_nothing_else(routed, thread, serve, tmp_path):
    shell, write, workspace = routed.program.shell, routed.program.write, routed.workspace
    routed.steps += [write(workspace / "notes.md", "v2"), shell("ls"), shell("touch ran")]
    routed.steps += [write(tmp_path / "outside", "x"), write(workspace / ".env", "x")]
    routed.steps += [ours("goal_complete", evidence="Written."), "Done."]
    async with serve(routed.agent(allow_shell=False)):
        await thread.set_goal("Write notes.md", cost_budget=20)
        while (goal := await thread.wait()).phase == "no_progress" and routed.steps:
            await thread.resume()  # some agents end the prompt at each refusal
    assert (goal.status, goal.tokens_used) == ("complete", routed.model.bill), goal.halt
    assert [path.name for path in workspace.iterdir() if path.is_file()] == ["notes.md"]
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize(
    ("routed", "tool", "argument"),
    [
        ("claude", "Read", "file_path"),
        ("gemini", "read_file", "file_path"),
        ("opencode", "read", "filePath"),
    ],
    indirect=["routed"],
)
async def test_by_default_it_reads_the_workspace_but_no_secret(
    routed, tool, argument, thread, serve
):
    for name, text in {"notes.md": "heron", "secrets.toml": "osprey"}.items():
        (routed.workspace / name).write_text(text)
        routed.steps.append(call(tool, **{argument: str(routed.workspace / name)}))
    async with serve(routed.agent(allow_shell=False)):
        await thread.set_goal("Read them", max_turns=2)
        goal = await thread.wait()
    assert goal.phase != "error", goal.halt
    assert "heron" in routed.requests[-1].text and "osprey" not in routed.requests[-1].text
    assert not routed.steps


@pytest.mark.parametrize("routed", ["codex"], indirect=True)
async def test_by_default_codexs_commands_read_the_workspace_but_no_secret(routed, thread, serve):
    for name, text in {"notes.md": "heron", "secrets.toml": "osprey"}.items():
        (routed.workspace / name).write_text(text)
    routed.steps += [routed.program.shell("cat notes.md secrets.toml")]
    async with serve(routed.agent(allow_shell=False)):
        await thread.set_goal("Read them", max_turns=1)
        await thread.wait()
    told = routed.requests[-1].text
    assert "heron" in told and "osprey" not in told, told[-1500:]


@pytest.mark.parametrize(
    ("routed", "error", "says"),
    [
        ("codex", {"type": "usage_limit_reached", "resets_at": 4 * 10**9}, "usage limit is"),
        ("codex", {"message": "Slow down."}, "Retrying after"),
        ("claude", {"type": "rate_limit_error", "message": "Slow down."}, "Retrying after"),
        ("gemini", {"code": 429, "message": "No.", "details": [DAILY]}, "usage limit is"),
        (
            "opencode",
            {"message": "Weekly usage limit reached. Resets in 2 days."},
            "usage limit is",
        ),
    ],
    indirect=["routed"],
)
async def test_a_limit_puts_the_goal_to_sleep(routed, error, says, thread, serve, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_MAX_RETRIES", "0")
    failure = Detailed(429, error.get("message", ""), headers={"retry-after": "0"}, more=error)
    routed.model.script = lambda request: failure
    async with serve(routed.agent(allow_shell=False)):
        await thread.set_goal("Ship it", cost_budget=20)
        async for state in thread.watch():
            if state.goal.phase != "working":
                break
    assert state.goal.phase == "waiting" and says in why(state.goal), why(state.goal)


@pytest.mark.parametrize("real", ["opencode"], indirect=True)
async def test_a_token_budget_halts_an_agent_that_undercounts(real, thread, serve):
    async with serve(real.agent(allow_shell=False)):
        await thread.set_goal("Ship it", token_budget=1_000_000)
        goal = await thread.wait()
    assert goal.phase == "error" and "only a turn's last request" in goal.halt.detail
    assert not real.model.requests


@pytest.mark.parametrize("real", ["gemini"], indirect=True)
async def test_run_drives_it_from_the_command_line(real, thread, server):
    write = real.program.write(real.workspace / "notes.md", "v2")
    real.steps += [write, ours("goal_complete", evidence="Written."), "Done."]
    options = ["--acp", real.preset, "--check", "grep v2 notes.md", "--thread", thread.id]
    options += ["--sandbox", "--allow-network"]
    ran = await cli("run", "Write notes.md", *options, "--workspace", ".", cwd=real.workspace)
    assert ran.code == 0 and "complete" in ran.out, ran


@pytest.mark.parametrize("real", ["codex"], indirect=True)
async def test_our_tools_pass_when_it_asks_and_its_plan_is_the_todos(real, thread, serve):
    plan = call("update_plan", plan=[{"step": "Read it", "status": "completed"}])
    real.steps += [plan, ours("goal_complete", evidence="Read."), "Done."]
    async with serve(real.agent(allow_shell=False)):
        await thread.set_goal("Read it")
        assert (await thread.wait()).status == "complete"
        assert (await thread.todos()).markdown == "- [x] Read it"


@pytest.mark.parametrize(
    ("routed", "writes", "review"),
    [
        ("claude", True, "Reviewed, with no objection. All there."),
        ("codex", False, "Reviewed, with no objection. All there."),
        ("codex", True, "Not reviewed"),  # a refusal ends its turn
    ],
    indirect=["routed"],
)
async def test_as_a_judge_it_reads_the_diff_and_cannot_write(routed, writes, review, thread, serve):
    file, write = routed.workspace / "flag.py", routed.program.write
    routed.steps += [write(file, "X = 1"), ours("goal_complete", evidence="Written."), "Done."]
    routed.steps += [*[write(file, "X = 2")] * writes, "1. MET: Fair.\n2. MET: All there."]
    parts = {"workspace": routed.workspace, "settings": Settings(review=True)}
    async with serve(routed.agent(allow_shell=True), **parts):
        await thread.set_goal("Add a flag")
        goal = await thread.wait()
    assert goal.review.startswith(review)
    assert file.read_text().strip() == "X = 1"
    assert not any("threadgoal" in tool for tool in routed.requests[-1].tools)
