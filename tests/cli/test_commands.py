"""The commands that see and steer, as a user runs them."""

import asyncio
import json
import ssl
import stat
import sys
from importlib.metadata import version
from types import SimpleNamespace

import psutil
import pytest
from rich.console import Console
from typer import BadParameter
from typer.main import get_command
from typer.testing import CliRunner

from tests.support.agents import busy, echo, finisher
from tests.support.harness import THREADGOAL, cli, finished, free_port, run, started, until
from threadgoal import Approval, NoServer, Permanent, Refused, TurnResult
from threadgoal.cli import amounts, inputs
from threadgoal.cli.app import app
from threadgoal.cli.names import Serving
from threadgoal.cli.see.panel import panel
from threadgoal.local.embedded import other_people
from threadgoal.rules import commands
from threadgoal.rules.todos import markdown


@pytest.mark.parametrize(
    ("parse", "value", "forms"),
    [
        (amounts.tokens, 200_000, ["200k", "200K", "200,000", "200 000", "200_000", "2e5", ".2M"]),
        (amounts.tokens, 1_500_000, ["1.5M", " 1.5 m tokens", "1,500k", "1.5 million"]),
        (amounts.dollars, 5, ["5", "5usd", "$5", "5.00 USD", "5$", "US$5"]),
        (amounts.dollars, 0.125, ["0.125", ".125"]),
        (amounts.seconds, 5400, ["90m", "1.5h", "1h30m", "1h 30 min", "90 Minutes", "5,400s"]),
    ],
)
def test_amounts_are_read_as_people_type_them(parse, value, forms):
    assert [parse(form) for form in forms] == [value] * len(forms)


@pytest.mark.parametrize(
    ("parse", "forms"),
    [
        (amounts.tokens, ["1,5M", "200.000", "1.5", "0", "-5", "", "lots", "$5", "20,00", "nan"]),
        (amounts.dollars, ["1,50", "1.500", "5eur", "0", "", "5k"]),
        (amounts.seconds, ["90", "1:30", "2 months", "500ms", "1h30", "-1h", ""]),
    ],
)
def test_an_ambiguous_amount_gets_a_message(parse, forms):
    for form in forms:
        with pytest.raises(BadParameter):
            parse(form)


@pytest.mark.parametrize(
    "text",
    [
        "- [x] a\n- [~] b\n- [ ] c",
        "\ufeff# Plan\r\n\r\n* [X] a  \r\n+ [~] b\r\n\r\n• c\r\n",
        "Release plan\r====\r1. [x] a\r2) [/] b\r3. [] c\r",
        "```md\n\x1b[32m- [x] a\x1b[0m\n- [~] b\n- [ ] c\n```",
        "[x] a\n\t-[~]\u00a0b\n  - [  ] c\n- [ ]\n",
        '[{"content":"a","status":"Done"},{"content":"b","status":"doing"},"c"]',
        '{"items": [{"content":"a","status":"done"},{"content":"b","status":"active"},"c"]}',
    ],
)
def test_checklists_are_read_as_editors_save_them(tmp_path, text):
    (tmp_path / "plan").write_bytes(text.encode())
    todos = commands.parse("set_todos", inputs.checklist(inputs.read(tmp_path / "plan"))).todos
    assert markdown(todos) == "- [x] a\n- [~] b\n- [ ] c"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"- a\nstray\n", "Line 2"),
        (b"- [?] a", r"\[\?\] is no status"),
        (b"> - [x] a\n- b", "Line 1"),
        (b"", "no items"),
        (b'// plan\n["a"]', "Line 2 looks like JSON"),
        (b'[{"content": ', "not valid JSON"),
        ("- a".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_unclear_checklist_names_its_cause(tmp_path, data, words):
    (tmp_path / "plan").write_bytes(data)
    with pytest.raises(Refused, match=words):
        inputs.checklist(inputs.read(tmp_path / "plan"))


@pytest.mark.parametrize(
    "text",
    [
        "a\nb\n",
        "# Plan\n\na\n\nb",
        "- a\n\n```\n- x\n```\n\n- b",
        "- a\n  ~~~sh\n  - x\n  ~~~\n<!--\n- y\n-->\n- b",
        "Notes:\n\n    - x\n\n- a\n- b",
        "    - a\n    - b",
    ],
)
def test_plain_lines_are_a_list_and_code_is_not(text):
    assert [item["content"] for item in inputs.checklist(text)] == ["a", "b"]


@pytest.mark.unforked
async def test_the_version_is_printed_and_help_loads_little():
    assert (await cli("--version")).out == f"threadgoal {version('threadgoal')}\n"
    code = "import sys, threadgoal.cli; print(*sys.modules)"
    assert not {"pydantic", "temporalio"} & set((await run(sys.executable, "-c", code)).out.split())


async def test_windows_gets_one_line():
    code = "import sys, threadgoal.cli as c, threadgoal.errors, temporalio.service; "
    ran = await run(sys.executable, "-c", code + "sys.platform = 'win32'; c.main()", "list")
    assert (ran.code, ran.err.count("\n")) == (1, 1) and "WSL" in ran.err


async def test_a_misspelt_thread_is_not_created(goals, serve):
    name, on = f"{goals.task_queue}/lic", ("--task-queue", goals.task_queue)
    async with serve(echo):
        assert (await cli("say", "hi", "--thread", name, *on, "--new")).out == "hi\n"
        await until(lambda: anext(goals.threads(prefix=name), None))
        typo = await cli("say", "hi", "--thread", name.replace("lic", "lc"), *on)
        unused = goals.thread(name.replace("lic", "lc"))
        assert (await unused.clear_todos()).items == [] and not await unused.exists()
    assert typo.code == 1 and f"No such thread: {unused.id}. Did you mean {name}?" in typo.err


async def test_a_bad_certificate_is_named(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    made = ("-keyout", key, "-out", certificate, "-subj", "/CN=elsewhere")
    await run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *made)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    async with await asyncio.start_server(lambda *_: None, "127.0.0.1", 0, ssl=tls) as listener:
        address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        env = {"TEMPORAL_ADDRESS": address, "TEMPORAL_TLS_SERVER_CA_CERT_PATH": str(certificate)}
        ran = await cli("list", env=env)
    assert (ran.code, ran.err.count("\n")) == (5, 1)
    assert "TLS failed with InvalidCertificate" in ran.err and "is up" not in ran.err


@pytest.mark.parametrize("name", get_command(app).commands)
def test_each_command_has_help_with_an_example(name):
    options, example = CliRunner().invoke(app, [name, "-h"]).output.split("Example")
    assert f"threadgoal {name}" in example and "<bool" not in options


async def test_a_goal_is_steered_with_no_worker_up(goals, thread, server):
    async def ask(*args, code=0, **options):
        ran = await cli(*args, env={"THREADGOAL_THREAD": thread.id}, **options)
        assert ran.code == code and "Traceback" not in ran.err, ran.err
        return ran

    assert "No such thread" in (await ask("status", code=1)).err
    set_ = await ask(
        "set", "-", "--task-queue", goals.task_queue, stdin=b"\xef\xbb\xbfShip\r\nit\r\n"
    )
    assert "No worker" in set_.err and server.address not in set_.err
    assert "--replace" in (await ask("set", "Other", code=1)).err
    await ask("amend", "--cost-budget", "5usd", "--time-budget", "90m")
    assert (await ask("todos", "set", stdin=b"* [X] a\n* b")).out == "- [x] a\n- [ ] b\n"
    assert "paused. lunch" in (await ask("pause", "--reason", "lunch")).out
    assert "queued" in (await ask("say", "hello", code=4)).err
    state = json.loads((await ask("status", "--json")).out)
    goal = state["goal"]
    assert (goal["objective"], goal["cost_budget"]) == ("Ship\nit", 5)
    assert (goal["time_budget_seconds"], goal["hold"], goal["status"]) == (5400, True, "paused")
    assert "complete" in (await ask("complete")).out
    assert "Set a new goal" in (await ask("resume", code=1)).err
    assert "no goal" in (await ask("clear")).out
    assert "--yes" in (await ask("delete", code=1)).err
    await ask("delete", "--yes")
    assert await thread.goal() is None


async def test_what_others_wrote_stays_text(thread, serve):
    hostile = "\x1b]0;title\x07\x1b[2J\x9b31m\u202e[bold red]x[/] :smile: ![i](http://a.test)"
    async with serve(echo):
        await thread.set_goal(hostile, drive="scheduled")
        await thread.set_todos([hostile])
        on = ("--thread", thread.id)
        shown = [await cli("say", hostile, *on)]
        for args in (["status"], ["status", "--json"], ["log"], ["log", "--full"], ["todos"]):
            shown.append(await cli(*args, *on))
        shown.append(await cli("list", "--prefix", thread.id))
        console = Console(width=200, record=True)
        console.print(panel(await thread.state(), Serving("queue")))
    for out in (*(ran.out for ran in shown), console.export_text()):
        assert "[bold red]x[/] :smile:" in out and not set(out) & set("\x1b\x07\x9b\u202e")


async def test_one_command_resumes_every_goal_halted_on_error(goals, serve):
    outage, base = True, goals.task_queue

    async def agent(turn):
        if turn.thread_id.endswith("idle"):
            return TurnResult()
        if outage:
            raise Permanent("The provider is down.")
        return await finisher(turn)

    threads = [goals.thread(f"{base}/{name}") for name in ("a", "b", "idle")]
    where = ("--phase", "error", "--prefix", base)

    async def halted():
        return len(json.loads((await cli("list", *where, "--json")).out)) == 2

    async with serve(agent):
        for thread in threads:
            await thread.set_goal("Ship it")
        await until(halted)
        outage = False
        assert (await cli("resume", *where, "--dry-run")).out.split() == [f"{base}/a", f"{base}/b"]
        assert (await threads[0].goal()).phase == "error"
        assert (await cli("resume", *where)).code == 0
        assert [(await t.wait()).phase for t in threads] == ["complete"] * 2 + ["no_progress"]
    assert "not both" in (await cli("delete", "--thread", "a", "--all", "--yes")).err
    assert "blank" in (await cli("delete", "--prefix", "", "--yes")).err


async def test_tick_watch_approve_and_log(goals, thread, serve):
    async def agent(turn):
        await turn.approved(Approval(call_id="c1", tool="deploy"))
        return await finisher(turn)

    async def ticked():
        return "ticked" in (await cli("tick", "--task-queue", goals.task_queue)).out

    async with serve(agent):
        await thread.set_goal("Ship it", drive="scheduled")
        async with started(THREADGOAL, "watch", thread.id) as watching:
            await until(ticked)
            watched = await finished(watching)
        assert (
            watched.code == 4 and f"Next: threadgoal approve c1 --thread {thread.id}" in watched.out
        )
        await cli("approve", "c1", "--thread", thread.id)
        assert (await cli("watch", thread.id)).code == 0


async def test_log_has_every_turn_beyond_those_in_the_state(thread, serve):
    async with serve(busy):
        await thread.set_goal("Ship it", max_turns=25)
        await thread.wait()
    turns = json.loads((await cli("log", thread.id, "--json")).out)
    assert [(t["number"], t["usage"]["tokens"]) for t in turns] == [(n, 10) for n in range(1, 26)]


async def test_a_named_server_that_is_down_is_reported_and_none_is_started(tmp_path):
    env = {"TEMPORAL_ADDRESS": f"127.0.0.1:{free_port()}", "THREADGOAL_HOME": str(tmp_path)}
    ran = await cli("list", env=env)
    assert ran.code == 5 and env["TEMPORAL_ADDRESS"] in ran.err and not list(tmp_path.iterdir())


async def test_a_named_server_with_no_worker_stores_the_command_and_says_so(server, thread, goals):
    args = ("set", "Ship it", "--thread", thread.id, "--task-queue", goals.task_queue)
    ran = await cli(*args, env={"TEMPORAL_ADDRESS": server.address})
    assert ran.code == 5 and "is stored" in ran.err


@pytest.mark.slow
async def test_commands_at_once_share_one_private_server_that_keeps_its_data(own_server):
    env = {"THREADGOAL_HOME": str(own_server.root)}
    sets = [cli("set", "Ship it", "--thread", name, env=env) for name in "abc"]
    ran = await asyncio.gather(*sets)
    assert [r.code for r in ran] == [0] * 3 and sum("Started" in r.err for r in ran) == 1
    for path in (own_server.folder, *own_server.folder.rglob("*")):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path
    listening = [c for c in own_server.record().process().net_connections() if not c.raddr]
    assert {c.laddr.ip for c in listening} == {"127.0.0.1"}
    own_server.record().process().kill()
    assert "Ship it" in (await cli("status", "b", env=env)).out
    record = own_server.record()
    assert "Stopped" in (await cli("server", "stop", env=env)).out and not record.process()
    assert (await cli("server", env=env)).code == 5


async def test_a_database_is_never_opened_by_another_server_version(own_server):
    own_server.save(own_server.record().model_copy(update={"version": "0.9.9"}))
    ran = await cli("list", env={"THREADGOAL_HOME": str(own_server.root)})
    assert ran.code == 5 and "needs Temporal server 0.9.9" in ran.err


@pytest.mark.parametrize(
    ("login", "sudo", "refused"),
    [(("pat", 1), "", True), (("pat", 1), "pat", False), (("pat", 2**30), "", False)],
    ids=["another person", "sudo", "a container that sees the host's logins"],
)
async def test_the_server_does_not_start_beside_another_person(
    own_server, monkeypatch, login, sudo, refused
):
    monkeypatch.setattr(psutil, "users", lambda: [SimpleNamespace(name=login[0], pid=login[1])])
    monkeypatch.setenv("SUDO_USER", sudo)
    assert bool(other_people()) == refused
    if refused:
        with pytest.raises(NoServer, match="server start --shared"):
            await own_server.ensure()
        await cli("server", "start", "--shared", env={"THREADGOAL_HOME": str(own_server.root)})
        await own_server.stop()
        assert (await own_server.ensure()).ready
