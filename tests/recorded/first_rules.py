"""One history for each rule that has changed since release 0.1.0, which recorded them.

To record them, start a server, and run this file with that release first on `PYTHONPATH`:
`python tests/recorded/first_rules.py ADDRESS`.
"""

import asyncio
import gzip
import sys
import tempfile
from pathlib import Path

from temporalio.client import Client
from temporalio.worker import Worker

from threadgoal import CheckResult, GoalPlugin, Goals, TurnResult
from threadgoal.rules.state import Approval

FOLDER = Path(__file__).with_name("first-rules")
CLAIM = ("goal_complete", {"evidence": "Done."})
HOLDS, RELEASED = {}, {}


async def agent(turn):
    """Scripted by the thread's name."""
    name = turn.thread_id
    if name in HOLDS and not HOLDS[name].is_set():
        HOLDS[name].set()
        try:
            await RELEASED[name].wait()
        finally:
            await asyncio.sleep(1.1)  # so that signals can arrive while the turn is being cut
    if name in ("approval_from_a_chat", "approval_at_the_turn_limit"):
        await turn.approved(Approval(call_id="c1", tool="deploy"))
    if not turn.goal:
        await turn.tool("edit", {}, lambda: asyncio.sleep(0, "Edited."))
        return TurnResult(reply="Hello.", tokens=50)
    if name == "waits_do_not_grow" and turn.goal.turns_used < 3:
        await turn.call("goal_wait", {"seconds": 1, "reason": "the build"})
    else:
        await turn.call(*CLAIM)
    return TurnResult(tokens=10, made_progress=False)


def check(goal):
    passes = goal.thread_id != "a_new_failure_earns_a_turn"
    return CheckResult(passes, f"Output {min(goal.turns_used, 2)}")


async def in_mid_chat(thread):
    HOLDS[thread.id], RELEASED[thread.id] = asyncio.Event(), asyncio.Event()
    await thread.user_turn("Hi")
    await HOLDS[thread.id].wait()


async def the_same_goal_again(thread):
    await thread.set_goal("Ship it", drive="external", replaceable=True)
    await thread.complete()
    await thread.model_call("goal_set", {"objective": "Ship it"})


async def no_inheritance(thread):
    await thread.set_goal("Ship it", drive="external", replaceable=True)
    await thread.model_call("goal_set", {"objective": "Another"})


async def blocked_during_a_chat(thread):
    await in_mid_chat(thread)
    await thread.set_goal("Ship it", drive="external")
    await thread.model_call("goal_blocked", {"reason": "Why?"})
    RELEASED[thread.id].set()


async def a_new_failure_earns_a_turn(thread):
    await thread.set_goal("Ship it")
    await thread.wait()


async def chat_after_completion(thread):
    await thread.set_goal("Ship it", token_budget=1000)
    await thread.wait()
    await thread.say("Hi")


async def waits_do_not_grow(thread):
    await thread.set_goal("Ship it")
    await thread.wait()


async def a_claim_before_a_report(thread):
    HOLDS[thread.id], RELEASED[thread.id] = asyncio.Event(), asyncio.Event()
    await thread.set_goal("Ship it")
    await HOLDS[thread.id].wait()
    await thread.amend(drive="external")
    await thread.pause()
    await thread.resume()
    await thread.model_call(*CLAIM)


async def approval_from_a_chat(thread):
    await in_mid_chat(thread)
    await thread.set_goal("Ship it")
    RELEASED[thread.id].set()


async def approval_at_the_turn_limit(thread):
    await thread.set_goal("Ship it", max_turns=1)
    await thread.wait()
    await thread.approve("c1")


async def a_first_turn_is_excused(thread):
    await thread.set_goal("Ship it", drive="external")
    await thread.account_usage(tokens=5, made_progress=False)


async def a_resume_excuses_a_turn(thread):
    await thread.set_goal("Ship it", drive="external")
    await thread.account_usage(tokens=5, made_progress=True)
    await thread.pause()
    await thread.resume()
    await thread.account_usage(tokens=5, made_progress=False)


SCENES = (
    *(the_same_goal_again, no_inheritance, blocked_during_a_chat, a_new_failure_earns_a_turn),
    *(chat_after_completion, waits_do_not_grow, a_claim_before_a_report, approval_from_a_chat),
    *(approval_at_the_turn_limit, a_first_turn_is_excused, a_resume_excuses_a_turn),
)


async def record(client, scene):
    await scene(thread := Goals(client).thread(name := scene.__name__))
    await asyncio.sleep(6)  # for whatever follows by itself
    history = await client.get_workflow_handle(f"thread:{name}").fetch_history()
    (FOLDER / f"{name}.json.gz").write_bytes(gzip.compress(history.to_json().encode()))
    (FOLDER / f"{name}.state.json").write_text((await thread.state()).model_dump_json() + "\n")


async def main(address):
    FOLDER.mkdir(exist_ok=True)
    client = await Client.connect(address, identity="recorder")
    with tempfile.TemporaryDirectory() as folder:
        plugin = GoalPlugin(agent, check=check, journal=f"{folder}/journal.db")
        async with Worker(client, task_queue="threadgoal", plugins=[plugin]):
            await asyncio.gather(*(record(client, scene) for scene in SCENES))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
