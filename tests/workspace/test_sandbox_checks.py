"""An honest check passes in the sandbox, and one that cannot pass there costs nothing."""

import os
import shlex
import shutil
import socket
import sys
from pathlib import Path

import pytest

from tests.support.agents import DONE
from tests.support.harness import cli
from threadgoal import Goal, command_check
from threadgoal.errors import Permanent
from threadgoal.workspace.git import git
from threadgoal.workspace.sandbox import programs
from threadgoal.workspace.workspace import Workspace
from threadgoal.workspace.worktree import making

from .repositories import write

PYTEST = "pytest -q --disable-plugin-autoload"
GOAL = Goal(thread_id="t", goal_id="g", objective="a", created_at=0, updated_at=0)


@pytest.fixture
def user(tmp_path, monkeypatch):
    """A home folder of the test's own."""
    (folder := tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    return folder


def committed(folder, files, *init):
    write(folder, files)
    for words in (["init", "-q", *init], ["add", "."], ["commit", "-qm", "First"]):
        git(folder, *words)
    return folder


async def passes(command, place, sandbox):
    result = await command_check(command, place, sandbox=sandbox).run(60)
    assert result.passed, result.output
    return result.output.partition("\n")[2]


@pytest.mark.parametrize("place", ["checkout", "worktree", "the user's worktree"])
@pytest.mark.parametrize("hashes", ["sha1", "sha256"])
async def test_git_sees_tracked_files_as_they_are_and_puts_one_back(
    sandbox, tmp_path, hashes, place
):
    files = {".env.test": "A=heron\n", ".npmrc": "fund=false\n", "a": "1\n"}
    folder = repo = committed(tmp_path / "repo", files, f"--object-format={hashes}")
    git(repo, "remote", "add", "origin", "https://me:swordfish@example.test/a")
    git(repo, "config", "http.extraheader", "Authorization: swordfish")
    if place == "worktree":
        making.create(folder := making.plan(tmp_path / "thread", "t", repo))
    elif place == "the user's worktree":
        git(repo, "worktree", "add", "-q", str(folder := tmp_path / "linked"))
    workspace = Workspace.of(folder)
    write(workspace.folder, {".env": "swordfish"})
    command = """set -e; git diff --exit-code; cat .env .env.test; git config -l; git log
        echo 2 > a; if git stash || git commit -am B; then false; fi; grep 2 a; git restore a"""
    output = await passes(command, workspace, sandbox)
    assert "heron" in output and "First" in output and "swordfish" not in output
    assert (workspace.folder / "a").read_text() == "1\n"


async def test_git_lfs_works(sandbox, tmp_path, user):
    if not shutil.which("git-lfs"):
        pytest.skip("Git LFS is not installed.")
    git(user, "lfs", "install", "--skip-repo")
    files = {".gitattributes": "*.bin filter=lfs -text\n", "a.bin": "large"}
    repo = committed(tmp_path / "repo", files)
    command = "touch a.bin && git diff --exit-code && echo > a.bin && git restore a.bin"
    await passes(command, repo, sandbox)
    assert (repo / "a.bin").read_text() == "large"


async def test_caches_and_settings_are_there_and_the_real_ones_stay(sandbox, tmp_path, user):
    files = {
        ".cache/uv/wheel": "cached",
        ".npmrc": "registry=https://me:swordfish@a.test/\n//a.test/:_authToken=swordfish\n",
        ".config/uv/uv.toml": 'python-preference = "system"\n# password = "swordfish"\n',
        ".gitconfig": "[user]\nname = Heron\n[github]\ntoken = swordfish\n",
    }
    write(user, files)
    names = " ".join(f"~/{name}" for name in files)
    command = f"cat {names}; for name in {names}; do echo changed > $name && echo wrote; done; true"
    write(tmp_path, {"work/go.sh": command})
    output = await passes("sh go.sh", tmp_path / "work", sandbox)
    assert all(word in output for word in ("cached", "https://a.test/", "system", "Heron"))
    assert "swordfish" not in output
    assert {name: (user / name).read_text() for name in files} == files
    overlays = programs.can_overlay(await programs.bubblewrap(), str(user))
    assert output.count("wrote") == len(files) - (not overlays)


@pytest.mark.parametrize("top", ["/opt", "/run"])
async def test_toolchains_are_found_in_unusual_places(sandbox, tmp_path, monkeypatch, top):
    if not os.access(top, os.W_OK):
        pytest.skip(f"This user cannot write to {top}.")
    folder = Path(top, f"test-{os.getpid()}")
    try:
        write(folder, {".cargo/bin/tool": "#!/bin/sh\necho heron", "notes": "swordfish"})
        (folder / ".cargo/bin/tool").chmod(0o755)
        monkeypatch.setenv("HOME", str(folder))
        monkeypatch.setenv("PATH", str(folder / ".cargo/bin"), prepend=os.pathsep)
        write(tmp_path, {"work/go.sh": "cat ~/notes; tool"})
        output = await passes("sh go.sh", tmp_path / "work", sandbox)
    finally:
        shutil.rmtree(folder)
    assert "heron" in output and "swordfish" not in output


@pytest.mark.parametrize("lack", ["port", "variable", "path", "secret file"])
async def test_a_check_that_cannot_pass_costs_nothing_and_next_fixes_it(
    networked, tmp_path, scripted, lack
):
    write(tmp_path, {"data/rows.csv": "", "work/.env": "DATABASE=a\n"})
    with socket.create_server(("127.0.0.1", 0)) as database:
        code, option = {
            "port": (f"socket.create_connection({database.getsockname()})", "--allow-network"),
            "variable": ("os.environ['APP_TOKEN']", "--env APP_TOKEN"),
            "path": (f"open('{tmp_path}/data/rows.csv')", f"--allow-path {tmp_path}/data/rows.csv"),
            "secret file": (
                "dict(line.split('=') for line in open('.env'))['DATABASE']",
                f"--allow-path {tmp_path}/work/.env",
            ),
        }[lack]
        write(tmp_path, {"work/test_a.py": f"import os, socket\ndef test_a():\n    {code}\n"})
        model = scripted(DONE, "Done.")
        env = model.env | {"APP_TOKEN": "t", "THREADGOAL_SANDBOX": ""}
        terms = {"cwd": tmp_path / "work", "env": env}
        options = ["--model", "openai-chat:scripted", "--check", PYTEST]
        stopped = await cli("run", "Do it", *options, **terms)
        step = stopped.out.rpartition("Next: ")[2].partition("\n")[0]
        assert stopped.code and not model.requests and step.endswith(option), stopped
        fixed = await cli(*shlex.split(step)[1:], **terms)
        assert fixed.code == 0, fixed.out


@pytest.mark.parametrize("test", [PYTEST, "python test_a.py"])
async def test_a_complaint_along_the_way_does_not_halt_a_goal(sandbox, tmp_path, test):
    write(tmp_path, {"notes": "", "work/test_a.py": "assert 1 == 2"})
    write(tmp_path, {"work/go.sh": f"cat {tmp_path}/notes; {test}"})
    check = command_check("sh go.sh", tmp_path / "work", sandbox=sandbox)
    result, _ = await check.before_work(GOAL, None, 60)
    assert not result.passed and f"--allow-path {tmp_path}/notes" in result.output


ORDINARY = f"""
import os, socket, urllib.request, warnings
def test_file(): open("/tmp/not/there.csv")
def test_own_file(): open("missing.csv")
def test_variable(): os.environ["NOT_SET_ANYWHERE"]
def test_key(): assert "APP_TOKEN" in {{}}, "APP_TOKEN is missing"
def test_own_server():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        socket.create_connection(unused.getsockname())
def test_wording():
    warnings.warn("Network is unreachable")
    assert "Network is unreachable" == "Temporary failure in name resolution"
def test_mock():
    raise OSError("Network is unreachable")
def test_program(): open({sys.executable!r} + "x")
"""


async def test_ordinary_failures_are_not_taken_for_the_sandboxs(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("APP_TOKEN", "t")
    write(tmp_path, {"work/test_a.py": ORDINARY})
    output = (await command_check(PYTEST, tmp_path / "work", sandbox=sandbox).run(60)).output
    assert "8 failed" in output and "The user can allow" not in output, output


@pytest.fixture
def first_run(sandbox, tmp_path, monkeypatch):
    """Runs a check as a goal's start does, in a project with secrets. The code is in a.py."""
    monkeypatch.setenv("MY_TOKEN", "swordfish")
    write(tmp_path, {"fix/a.txt": "", "My Data/a b.txt": "", "My": ""})
    work = committed(tmp_path / "work", {".gitignore": ".env*\n", "sub/a": ""})
    write(work, {".env": "K=swordfish\n", ".env.local": "K=swordfish\n"})

    async def run(command, code=""):
        write(work, {"a.py": f"import os\n{code}\n".replace("TOP", str(tmp_path))})
        check = command_check(command, work, sandbox=sandbox)
        try:
            return (await check.before_work(GOAL, None, 60))[0]
        finally:
            assert (work / ".env").read_text() == "K=swordfish\n"

    return run


PYTHON, TESTS = "python a.py", f"{PYTEST} a.py"


@pytest.mark.parametrize(
    ("command", "code"),
    [
        (TESTS, "def test(parse=lambda _: {}): assert parse('MY_TOKEN=a')['MY_TOKEN'] == 'a'"),
        (TESTS, "def test(): {}['K']"),
        (TESTS, "def test():\n    os.environ.pop('MY_TOKEN', 0)\n    os.environ['MY_TOKEN']"),
        (PYTHON, "{}['MY_TOKEN']"),
        (PYTHON, "raise ValueError('MY_TOKEN is missing')"),
        (PYTHON, "os.environ['K']"),  # nothing loads .env
        (PYTHON, "open('TOP/My Data/gone.txt')"),
        (PYTHON, "os.system('cat \"TOP/My Data/gone.txt\"'); exit(1)"),
        ("cd sub && python ../a.py", "open('../fix/a.txt')"),
    ],
)
async def test_the_agent_starts_on_a_failure_that_no_option_would_fix(first_run, command, code):
    result = await first_run(command, code)
    assert not result.passed and "The user can allow" not in result.output, result.output


@pytest.mark.parametrize(
    ("command", "code", "option"),
    [
        (PYTHON, "dict(os.environ)['MY_TOKEN']", "--env MY_TOKEN"),
        (PYTHON, "os.getenv('MY_TOKEN') or exit('MY_TOKEN must be set')", "--env MY_TOKEN"),
        (PYTHON, "dict(line.split('=') for line in open('.env'))['K']", "TOP/work/.env"),
        (PYTHON, "dict(a.split('=') for a in open('.env.local'))['K']", "TOP/work/.env.local"),
        ("set -u; . ./.env; echo $K", "", "TOP/work/.env"),
        ("bash -uc '. ./.env; echo $K'", "", "TOP/work/.env"),
        (PYTHON, "open('TOP/My Data/a b.txt')", "'TOP/My Data/a b.txt'"),
        (PYTHON, "os.execlp('cat', 'cat', 'TOP/My Data/a b.txt')", "'TOP/My Data/a b.txt'"),
        (PYTHON, "exit('File TOP/My Data/a b.txt was not found')", "'TOP/My Data/a b.txt'"),
        (PYTHON, "open('../fix/a.txt')", "TOP/fix/a.txt"),
        (PYTHON, "os.execlp('cat', 'cat', '../fix/a.txt')", "TOP/fix/a.txt"),
    ],
)
async def test_a_halt_names_the_one_option_that_helps(first_run, tmp_path, command, code, option):
    with pytest.raises(Permanent) as halt:
        await first_run(command, code)
    said = str(halt.value).replace(str(tmp_path), "TOP")
    option = option if option.startswith("--") else f"--allow-path {option}"
    assert said.count(" --") == 1 and said.rstrip(".").endswith(option), said


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_curl_lacks_the_network_only_if_the_port_is_open(first_run, host):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed.")
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        command = f"curl --noproxy '*' -fsS http://{host}:{server.getsockname()[1]}/"
        assert "--allow-network" not in (await first_run(command)).output
        server.listen()
        with pytest.raises(Permanent, match="--allow-network"):
            await first_run(command)


@pytest.mark.parametrize(
    "command", [PYTHON, *(f"{TESTS} --tb={style}" for style in ("long", "short", "line"))]
)
async def test_a_later_run_names_a_variable_only_if_the_environment_was_read(
    sandbox, tmp_path, monkeypatch, command
):
    monkeypatch.setenv("MY_TOKEN", "swordfish")
    for mapping in ("os.environ", "{}"):
        code = f"import os\ndef test(): {mapping}['MY_TOKEN']\nif __name__ == '__main__': test()"
        write(tmp_path, {"work/a.py": code})
        output = (await command_check(command, tmp_path / "work", sandbox=sandbox).run(60)).output
        assert ("--env MY_TOKEN" in output) == (mapping == "os.environ"), output


@pytest.mark.parametrize("path", ["link", "link/notes"])
async def test_allowing_the_data_folder_is_refused(server, home, tmp_path, path):
    write(home, {"notes": ""})
    (tmp_path / "link").symlink_to(home)
    options = ["--exec", "true", "--allow-path", path]
    ran = await cli("run", "Do it", *options, cwd=tmp_path, env={"THREADGOAL_SANDBOX": ""})
    assert ran.code and f"--allow-path cannot open {home}" in ran.err, ran
