"""`threadgoal budget`, as a real process."""

import json

from tests.support.harness import cli
from threadgoal.agents.outside.turn_socket import TURN


async def test_a_shared_budget_is_set_listed_and_removed_by_the_host_alone(server, tmp_path):
    async def budget(*args, **env):
        return await cli("budget", *args, env={"THREADGOAL_JOURNAL": str(tmp_path / "j"), **env})

    made = await budget("night/", "--cost-budget", "20usd", "--token-budget", "2M", "--per", "day")
    assert made.out.startswith("night/: $0.00 of $20.00 and 0 of 2,000,000 tokens used today.")

    by_model = await budget("night/", "--cost-budget", "none", **{TURN: str(tmp_path / "socket")})
    assert by_model.code == 1 and "the model's rights only" in by_model.err
    unnamed = await budget("--cost-budget", "5")
    assert unnamed.code == 1 and "Name the threads by a prefix" in unnamed.err

    # The variable is one goal's limit, and must not turn a listing into a change.
    (listed,) = json.loads((await budget("--json", THREADGOAL_COST_BUDGET="1")).out)
    assert (listed["prefix"], listed["cost_budget"], listed["per"]) == ("night/", 20, "day")

    removed = await budget("night/", "--cost-budget", "none", "--token-budget", "none")
    assert removed.out == "night/: no shared budget.\n"
