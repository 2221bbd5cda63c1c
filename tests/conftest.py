"""One real Temporal server for each test process, and a fresh task queue for each test."""

import asyncio
import functools
import gc
import inspect
import os
import re
import sys
import uuid
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import pytest
from temporalio.client import Client
from temporalio.worker import Worker

from tests.support import forks
from tests.support.harness import THREADGOAL, new_server
from tests.support.model_server import ModelServer, in_order
from threadgoal import GoalPlugin, Goals, Sandbox
from threadgoal.testing import SimulatedThread
from threadgoal.workspace.sandbox import NoSandbox

# Enough to reach a package index, and no key or model setting.
KEPT = re.compile(r"PATH$|LANG$|TMPDIR$|PYTEST_|PIP_|HF_HUB_|.*(_CA_|_CERT|_PROXY)", re.I)
FORK_SERVER = "PYTEST_FORK_SERVER"


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if not KEPT.match(name)]:
            patch.delenv(name)
        patch.setenv("HOME", str(folder))
        patch.setenv("THREADGOAL_HOME", str(folder / "threadgoal"))
        patch.setenv(
            "THREADGOAL_SANDBOX", "0"
        )  # not every machine has one; its own tests ask for it
        patch.setenv("THREADGOAL_REVIEW", "0")  # few scripts have an answer for the judge
        patch.setenv("PYDANTIC_AI_NO_BANNER", "1")
        patch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
        patch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
        yield folder / "threadgoal"


@pytest.fixture(autouse=True)
def forking(request, home):
    """The quick tests fork their commands. The others start them as a user does."""
    marked = any(map(request.node.get_closest_marker, ("unforked", "slow", "soak")))
    with pytest.MonkeyPatch.context() as patch:
        if not (marked or request.config.getoption("unforked")):
            patch.setattr(forks, "folder", Path(os.environ[FORK_SERVER]))
            patch.setenv("PATH", os.environ[FORK_SERVER], prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
async def server(home):
    embedded = new_server(home)
    try:
        record = await embedded.ensure()
        await embedded.ensure_standby()  # as the first command would
        yield record
    finally:
        await embedded.stop()


@pytest.fixture
async def own_server(tmp_path):
    """A server, not yet started, that the test may kill. Its home is `own_server.root`."""
    embedded = new_server(tmp_path / "own-home")
    yield embedded
    await embedded.stop()


@pytest.fixture(scope="session")
async def client(server):
    return await Client.connect(server.address)


@pytest.fixture
def goals(client):
    return Goals(client, task_queue=f"queue-{uuid.uuid4().hex[:8]}")


@pytest.fixture
def thread(request, client):
    """On the server, or in memory if the test is marked so and asks for no `goals`."""
    if request.node.get_closest_marker("in_memory") and "goals" not in request.fixturenames:
        return SimulatedThread()
    return request.getfixturevalue("goals").thread(f"t-{uuid.uuid4().hex[:8]}")


@pytest.fixture
def serve(request, thread):
    """`async with serve(agent, **plugin_options)` runs a worker for the test's threads."""
    if isinstance(thread, SimulatedThread):
        return lambda agent=None, **options: thread.worker(GoalPlugin(agent, **options))
    goals, server = map(request.getfixturevalue, ("goals", "server"))

    @asynccontextmanager
    async def serve(agent=None, **options):
        plugins = [GoalPlugin(agent, **options)]
        own = await Client.connect(server.address)  # a client takes one worker for a task queue
        async with Worker(own, task_queue=goals.task_queue, plugins=plugins) as worker:
            yield worker

    return serve


@pytest.fixture
async def sandbox(server, tmp_path):
    """The default tests must pass on a machine that has no sandbox, so those that need one skip."""
    return await _available(Sandbox(), tmp_path)


@pytest.fixture
async def networked(server, tmp_path):
    """A sandbox with a network, which outside agents need too."""
    return await _available(Sandbox(network=True), tmp_path)


async def _available(sandbox, folder):
    try:
        await sandbox.require(folder / "work")
    except NoSandbox as missing:
        pytest.skip(str(missing))
    return sandbox


@pytest.fixture
def scripted():
    """`scripted(step, ...)` starts a scripted model server that plays the steps in order."""
    with ExitStack() as servers:
        yield lambda *steps, **options: servers.enter_context(
            ModelServer(in_order(*steps), **options)
        )


def pytest_addoption(parser):
    parser.addoption("--unforked", action="store_true", help="Start every command afresh.")


def pytest_configure(config):
    """The first process starts the fork server, and those that run the tests share it."""
    gc.set_threshold(50_000)  # imports make many objects that stay
    if not hasattr(config, "workerinput"):
        config.add_cleanup((stack := ExitStack()).close)
        env = {name: value for name, value in os.environ.items() if KEPT.match(name)}
        os.environ[FORK_SERVER] = str(stack.enter_context(forks.serving(THREADGOAL, env)))


def pytest_collection_finish():
    gc.freeze()  # or each full collection would go through all that the tests import


def pytest_collection_modifyitems(items):
    """Time out inside the event loop, so that a stuck test still stops what it started."""
    for item in items:
        if inspect.iscoroutinefunction(item.obj):
            marker = item.get_closest_marker("timeout")
            item.obj = _limited(item.obj, marker.args[0] - 10 if marker else 120)


def _limited(test, seconds):
    @functools.wraps(test)
    async def limited(*args, **kwargs):
        async with asyncio.timeout(seconds):
            await test(*args, **kwargs)

    return limited
