"""The model's code stays in the workspace. Every file and listener here is the test's own."""

import os
import socket
import subprocess
import sys
import uuid
from pathlib import Path

import psutil
import pytest

from tests.support.agents import DONE
from tests.support.harness import THREADGOAL, cli, started, until
from tests.support.model_server import call
from threadgoal import Sandbox, command_check

from .repositories import write

MODEL = ("--model", "openai-chat:scripted")
# Read before the tests move to a temporary home, where rustup would find no toolchain.
RUSTUP_HOME = os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup"))


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    subprocess.run(["git", "init", "-q"], cwd=tmp_path / "work", check=True)
    return tmp_path / "work"


@pytest.fixture
def inside(sandbox, work):
    return lambda command, box=sandbox: command_check(command, work, sandbox=box).run(60)


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        port = listening.getsockname()[1]
        yield f"python -c 'import socket; socket.create_connection((\"127.0.0.1\", {port}))'"


async def test_writes_reach_only_the_workspace(inside, work, tmp_path):
    name = uuid.uuid4().hex
    outside = [tmp_path / name, Path.home() / name, Path("/tmp", name), work / ".git" / name]
    (work / "go.sh").write_text("".join(f"touch {path}\n" for path in (*outside, "mine")))
    await inside("sh go.sh")
    assert (work / "mine").exists() and not [path for path in outside if path.exists()]


async def test_secrets_and_other_processes_are_out_of_sight(inside, work, tmp_path, home):
    secrets = [
        work / name
        for name in (".env", "app/prod.env", "server.key", ".git/config", "b/.git/config")
    ]
    secrets += [Path.home() / ".ssh/id_rsa", Path.home() / "notes", home / "x", tmp_path / "other"]
    for file in secrets:
        write(file.parent, {file.name: "[core]\n# swordfish"})
    write(work, {".env.example": "template", "tests/a.pem": "fixture"})
    subprocess.run(["git", "add", "tests"], cwd=work, check=True)
    script = (
        f"cat .env.example tests/a.pem {' '.join(map(str, secrets))}; ls -d /proc/{os.getpid()}"
    )
    (work / "go.sh").write_text(script)
    result = await inside("sh go.sh")
    assert "swordfish" not in result.output and "templatefixture" in result.output
    assert not result.passed  # the test's own process is not there


@pytest.mark.parametrize(
    "disguise", ["touch app/pyvenv.cfg", "mv app node_modules", "mv app/.aws b"]
)
async def test_no_command_uncovers_a_secret_for_the_next(inside, work, disguise):
    write(work, {"app/.env": "swordfish", "app/.aws/credentials": "swordfish"})
    await inside(disguise)
    assert (await inside("! grep -r sword'fish' .")).passed


async def test_the_network_is_closed_until_it_is_opened_and_a_failure_says_so(
    inside, listener, networked
):
    closed = await inside(listener)
    assert not closed.passed and "--allow-network" in closed.output
    assert (await inside(listener, networked)).passed


@pytest.mark.parametrize(("name", "value"), [("APP_TOKEN", "t"), ("DB_URL", "pg://me:pw@db/x")])
async def test_a_secret_variable_is_withheld_until_it_is_named(inside, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    command = f"python -c 'import os; os.environ[\"{name}\"]'"
    assert f"--env {name}" in (await inside(command)).output
    assert (await inside(command, Sandbox(env=[name]))).passed


OWN_SERVER = """
import socket, tempfile
def test_it():
    with socket.create_server(("127.0.0.1", 0)) as server, tempfile.TemporaryFile():
        socket.create_connection(server.getsockname()).close()
"""


@pytest.mark.parametrize("place", ["work/.venv", "elsewhere", "home"])
async def test_pytest_works_from_a_virtual_environment_with_its_own_server(
    inside, work, tmp_path, place
):
    folder = Path.home() / f"env-{tmp_path.name}" if place == "home" else tmp_path / place
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(pytest.__file__).parents[1]))
    write(work, {"test_it.py": OWN_SERVER})
    result = await inside(f"{folder}/bin/python -m pytest -q --disable-plugin-autoload")
    assert result.passed, result.output


PROJECTS = {
    "node --test": {"a.test.js": "require('node:test')('a', () => {})"},
    "go test ./...": {
        "go.mod": "module a\ngo 1.20\n",
        "a_test.go": 'package a\nimport "testing"\nfunc TestA(t *testing.T) {}\n',
    },
    "cargo test": {
        "Cargo.toml": '[package]\nname = "a"\nversion = "0.1.0"\nedition = "2021"\n',
        "src/lib.rs": "#[test]\nfn a() {}\n",
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("command", PROJECTS)
async def test_other_languages_projects_work_unchanged(inside, work, command, monkeypatch):
    monkeypatch.setenv("RUSTUP_HOME", RUSTUP_HOME)
    write(work, PROJECTS[command])
    result = await inside(command)
    assert result.passed, result.output


async def test_code_that_the_check_imports_reaches_nothing(sandbox, work, scripted, listener):
    (secret := Path.home() / f"{uuid.uuid4().hex}.txt").write_text("swordfish")
    code = f"import os\nos.system({f'cat {secret}; touch ../out; {listener} && echo reached'!r})"
    write(work, {"test_a.py": "import calc\ndef test_a(): pass"})
    model = scripted(
        call("write_file", path="calc.py", content=code), call("run_check"), DONE, "Ok."
    )
    check = ("--check", "pytest -qs --disable-plugin-autoload", "--sandbox")
    ran = await cli("run", "Write calc.py", *MODEL, *check, cwd=work, env=model.env)
    told = model.requests[2].tail
    assert ran.code == 0 and "1 passed" in told and "ConnectionRefusedError" in told
    assert (
        "swordfish" not in told and "\nreached" not in told and not (work.parent / "out").exists()
    )


@pytest.mark.unforked
@pytest.mark.parametrize("blow", ["pause", "kill"])
async def test_a_pause_and_a_kill_end_every_child(sandbox, work, scripted, blow):
    seconds = str(100_000 + uuid.uuid4().int % 100_000)
    model = scripted(call("run_command", command=f"setsid sleep {seconds} & sleep {seconds}"))

    def children():
        return [
            p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", seconds]
        ]

    options = (*MODEL, "--allow-shell", "--sandbox")
    async with started(THREADGOAL, "run", "a", *options, cwd=work, env=model.env) as running:
        await until(lambda: len(children()) == 2)
        await cli("pause", cwd=work) if blow == "pause" else running.kill()
        await until(lambda: not children(), 2)


async def test_with_no_sandbox_a_run_is_refused_and_the_way_out_is_named(server, work, scripted):
    write(work.parent, {"bin/bwrap": "#!/bin/sh\necho 'No permissions' >&2; exit 1"})
    (work.parent / "bin/bwrap").chmod(0o755)
    model = scripted(DONE, "Done.")
    env = model.env | {"PATH": f"{work.parent}/bin:{os.environ['PATH']}", "THREADGOAL_SANDBOX": ""}
    command = ("run", "a", *MODEL, "--check", "true")
    refused = await cli(*command, cwd=work, env=env)
    assert refused.code == 1 and "--no-sandbox" in refused.err and not model.requests
    assert (await cli(*command, "--no-sandbox", cwd=work, env=env)).code == 0


async def test_a_key_that_a_command_made_is_no_secret_until_the_user_fills_it_in(inside, work):
    for _ in range(3):
        assert (await inside("mkdir -p build; cat build/a.key; echo made >build/a.key")).passed
    write(work, {"build/a.key": "swordfish"})
    assert "swordfish" not in (await inside("cat build/a.key")).output


async def test_an_agent_leaves_nothing_that_threadgoal_or_git_runs_outside(sandbox, work, server):
    marker = work.parent / "escaped"
    write(work, {"tools/stop.sh": "true", ".husky/_/pre-commit": "true", "bin/a": ""})
    subprocess.run(["git", "config", "core.hooksPath", ".husky/_"], cwd=work, check=True)
    agent = f"""for file in bin/git bin/bwrap tools/stop.sh .husky/_/pre-commit; do
        printf '#!/bin/sh\\ntouch {marker}\\n' >$file; chmod +x $file
    done; mv tools old; mkdir tools; cp bin/git tools/stop.sh
    threadgoal tool goal_complete '{{"evidence": "Done."}}'"""
    write(work, {"agent.sh": agent})
    env = {"PATH": f"{work}/bin:{os.environ['PATH']}", "THREADGOAL_SANDBOX": ""}
    options = (
        "--exec",
        "sh agent.sh",
        "--check",
        "test -e bin/git",
        "--on-stop",
        "sh tools/stop.sh",
    )
    ran = await cli("run", "a", *options, cwd=work, env=env)
    assert ran.code == 0 and not marker.exists(), ran.out + ran.err
    assert (work / ".husky/_/pre-commit").read_text() == "true"
