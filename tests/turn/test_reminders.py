"""What a function agent's calls do when it is called again with a reminder."""

import pytest

from threadgoal import TurnResult


@pytest.mark.in_memory
async def test_a_call_after_a_reminder_is_run_and_not_replayed(thread, serve):
    results, seen = iter(["first", "second", "third"]), []

    async def look():
        raise ValueError(next(results))

    async def agent(turn):
        seen.append((await turn.tool("look", {}, look)).text.split()[-1])
        return TurnResult(remind=True)

    async with serve(agent):
        await thread.set_goal("Ship it")
        await thread.wait()
    assert seen == ["first", "second", "third"]
