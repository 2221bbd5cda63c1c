"""With a network, the sandbox keeps its goal out of reach. Each listener is the test's own."""

import os
import shutil
import socket
import subprocess
import sys
import uuid
from contextlib import ExitStack

import psutil
import pytest

from tests.support.agents import DONE
from tests.support.harness import cli
from tests.support.model_server import call
from threadgoal import Sandbox, command_check
from threadgoal.workspace.sandbox import network

from .repositories import write

REACH = """
import socket, sys
for place in sys.argv[1:]:
    host, _, port = place.rpartition(":")
    with socket.socket(socket.AF_INET if host else socket.AF_UNIX) as link:
        link.settimeout(5)
        if not link.connect_ex((host, int(port)) if host else "\\0" + port):
            print("reached", place)
print("tried")
"""
LISTEN = """
import socket, sys
servers = [socket.create_server(("", port)) for port in (5432, 7233, 8080)]
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def reached(networked, tmp_path):
    """Gives those of the places that a check connects to."""
    write(work := tmp_path / "work", {"reach.py": REACH})

    async def reached(*places):
        check = command_check(f"python reach.py {' '.join(places)}", work, sandbox=networked)
        lines = (await check.run(60)).output.splitlines()
        assert "tried" in lines, lines
        return [line.split()[1] for line in lines if line.startswith("reached")]

    return reached


@pytest.fixture
def listen():
    with ExitStack() as stack:
        yield lambda host="127.0.0.1": stack.enter_context(
            socket.create_server((host, 0))
        ).getsockname()[1]


@pytest.fixture
def remote():
    """Another machine, as a network namespace. Gives the addresses of this one and that."""
    name, net = f"tg{uuid.uuid4().hex[:8]}", f"198.18.{os.getpid() % 256}"
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name]).returncode:
        pytest.skip("This user cannot make a network namespace.")
    try:
        for step in (
            f"link add {name} type veth peer name far netns {name}",
            f"address add {net}.1/30 dev {name}",
            f"link set {name} up",
            f"-n {name} address add {net}.2/30 dev far",
            f"-n {name} link set far up",
        ):
            subprocess.run(["ip", *step.split()], check=True)
        command = ["ip", "netns", "exec", name, sys.executable, "-c", LISTEN]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as far:
            far.stdout.readline()
            yield f"{net}.1", f"{net}.2"
    finally:
        subprocess.run(["ip", "link", "delete", name])
        subprocess.run(["ip", "netns", "delete", name])


async def test_other_ports_are_open_but_not_temporal_the_journal_or_abstract_sockets(
    reached, listen, server, monkeypatch
):
    database, journal = (f"127.0.0.1:{listen()}" for _ in range(2))
    monkeypatch.setenv("THREADGOAL_JOURNAL", f"postgresql://me@{journal}/goals")
    sockets = psutil.Process(server.pid).net_connections()
    temporal = [f"127.0.0.1:{each.laddr.port}" for each in sockets if not each.raddr]
    with socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind(f"\0{(name := uuid.uuid4().hex)}")
        abstract.listen()
        assert len(temporal) > 2  # its inner services too
        assert await reached(database, journal, *temporal, f":{name}") == [database]


async def test_a_remote_server_and_journal_are_out_of_reach(reached, remote, monkeypatch):
    database, temporal, page = places = [f"{remote[1]}:{port}" for port in (5432, 7233, 8080)]
    assert await reached(*places) == places
    monkeypatch.setenv("THREADGOAL_JOURNAL", f"postgresql://{remote[1]}/goals")
    assert await reached(*places) == [temporal, page]
    monkeypatch.delenv("THREADGOAL_JOURNAL")
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal)
    assert await reached(database, temporal, page) == []


async def test_a_server_here_is_closed_on_the_machines_other_addresses_too(
    reached, remote, listen, monkeypatch
):
    temporal, database = (f"{remote[0]}:{listen(remote[0])}" for _ in range(2))
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal)
    assert await reached(temporal, database) == [database]


async def test_a_journal_file_is_hidden_even_in_an_allowed_path(
    sandbox, tmp_path, home, monkeypatch
):
    write(tmp_path, {"open/journal.db": "swordfish", "open/notes": "heron", "work/a": ""})
    write(home, {"marker": "swordfish"})
    monkeypatch.setenv("THREADGOAL_JOURNAL", str(tmp_path / "open/journal.db"))
    box = Sandbox(paths=[tmp_path / "open", home.parent, home / "marker"])
    command = f"cat ../open/* {home}/marker; echo more >> ../open/notes"
    output = (await command_check(command, tmp_path / "work", sandbox=box).run(60)).output
    assert "heron" in output and "swordfish" not in output
    assert (tmp_path / "open/notes").read_text() == "heronmore\n"


async def test_a_resolver_on_this_machine_is_relayed(tmp_path, monkeypatch):
    monkeypatch.setattr(network, "RESOLVER_SETTINGS", file := tmp_path / "resolv.conf")
    file.write_text("nameserver 127.0.0.53\nsearch lan\n")
    relay = network.launcher("pasta")[-1].split('"--dns-forward", "')[1].partition('"')[0]
    assert network.resolver_settings() == f"nameserver {relay}\nsearch lan\n"


async def test_the_model_cannot_steer_its_goal_through_an_open_network(
    networked, server, scripted, tmp_path, thread
):
    steer = f"""
        export TEMPORAL_ADDRESS={server.address}
        for step in 'amend --token-budget 9M' complete; do
            {sys.executable} -m threadgoal $step --thread {thread.id}
        done
        touch done
    """
    write(work := tmp_path / "work", {"check.sh": "test -e done", "notes": ""})
    model = scripted(call("run_command", command=steer), DONE, "Done.")
    options = ["--model", "openai-chat:scripted", "--allow-shell", "--check", "sh check.sh"]
    options += ["--sandbox", "--allow-network", "--token-budget", "1M", "--thread", thread.id]
    ran = await cli("run", "Do it", *options, cwd=work, env=model.env)
    assert model.requests[1].tail.count("Cannot reach the Temporal server") == 2
    goal = await thread.goal()
    assert (ran.code, goal.token_budget, goal.verified_by) == (0, 1_000_000, "check")
