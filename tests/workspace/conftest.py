"""The default tests must pass on a machine that has no sandbox, so those that need one skip."""

import pytest

from threadgoal import Sandbox
from threadgoal.workspace.sandbox import NoSandbox, program


@pytest.fixture
async def sandbox(server):
    try:
        await program()
    except NoSandbox as missing:
        pytest.skip(str(missing))
    return Sandbox()
