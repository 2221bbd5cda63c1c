"""The commands that start work."""

import sys
from contextlib import redirect_stdout
from typing import Annotated, Literal

from typer import Option

from .. import options as o
from ..app import START, command, connect
from ..terminal import warn


@command(START, "demo --slow")
async def _demo(
    slow: Annotated[bool, o.flag("slow", "Go slowly, so that you can try killing it.")] = False,
) -> int:
    """Watch a scripted agent finish a goal. Needs no key."""
    from .demo import demo

    return await demo(slow)


@command(START, 'run "make the tests pass" --model openai:gpt-6.2-sol --check "pytest -q"')
async def _run(
    options: o.AgentOptions,
    terms: o.GoalOptions,
    how: o.RunOptions,
    thread: o.Thread = None,
    replace: o.Replace = False,
    json: Annotated[bool, o.flag("json", "Print the goal and its result as JSON.")] = False,
) -> int:
    """Work on a goal, or a list of goals, in this folder until the work stops.

    Ctrl-C pauses. With no objective, it picks the goal up again.
    Exit codes: 0 complete, 3 budget-limited, 4 halted, 130 interrupted.
    """
    from ...errors import Refused
    from ..inputs import goal_fields
    from ..names import is_list
    from .each import list_meant

    has_objective = terms.objective is not None or bool(terms.file)
    if not how.each and (prefix := await list_meant(thread, has_objective)):
        if thread and has_objective:
            from ..steer.say import say

            warn("This goal is on a list, so it keeps its options, and gets that as a message.")
            return await say(goal_fields(terms, "amend")["objective"], thread, None, False)
        thread = prefix
    if how.each or (thread and is_list(thread) and not has_objective):
        from .each import run_list

        if json:
            raise Refused("invalid", "--json is for one goal. For a list, use report --json.")
        if replace:
            raise Refused("invalid", "To do a list again, give it another name with --thread.")
        return await run_list(thread, terms, options, how)
    if how.parallel or how.in_order or how.total_budget:
        raise Refused("invalid", "--parallel, --in-order and --total-budget need --each FILE.")
    from ..terminal import tell_json
    from .run import run

    with redirect_stdout(sys.stderr if json else sys.stdout):
        code, goal = await run(thread, terms, options, how, replace)
    if json:
        tell_json(goal)
    return code


@command(START, "worker --model openai:gpt-6.2-sol --workspace .")
async def _worker(
    options: o.AgentOptions,
    task_queue: o.TaskQueue = None,
    prometheus: Annotated[str | None, Option(help="Serve metrics here.", metavar="IP:PORT")] = None,
) -> None:
    """Run the turns of every goal on a task queue."""
    from ...protocol import TASK_QUEUE
    from .agent_setup import AgentSetup
    from .saved_kinds import one_kind
    from .worker import hosting, print_stops, stop_signal

    await (setup := AgentSetup().overlaid(options)).require_sandbox()
    plugin, queue = one_kind(setup), task_queue or TASK_QUEUE
    async with connect(prometheus) as session:
        asked = stop_signal()
        print_stops()
        async with hosting(session, queue, plugin):
            warn(f"Running the goals of task queue {queue}. Ctrl-C leaves them to another worker.")
            await asked


@command(START, 'set "Triage the new issues" --thread triage --cost-budget 5usd')
async def _set(
    terms: o.GoalOptions,
    thread: o.Thread = None,
    task_queue: o.TaskQueue = None,
    replace: o.Replace = False,
    if_absent: Annotated[bool, o.flag("if-absent", "Only if there is no goal.")] = False,
    replaceable: Annotated[bool, o.flag("replaceable", "The model may swap it.")] = False,
    kind: Annotated[str | None, Option(help="Which of the worker's kinds.", metavar="NAME")] = None,
    drive: Annotated[
        Literal["auto", "scheduled", "external"] | None, Option(help="What starts a turn.")
    ] = None,
) -> None:
    """Give a thread a goal, for a worker to run."""
    from ..inputs import added_up, goal_fields
    from ..session import refuse_to_replace

    flags = {"kind": kind, "drive": drive, "replaceable": replaceable, "if_absent": if_absent}
    fields = added_up(goal_fields(terms, "set_goal"), None)
    fields |= {name: on for name, on in flags.items() if on}
    async with connect() as session:
        chosen = await session.thread(thread, task_queue, whole=True)
        if not (replace or if_absent):
            refuse_to_replace(await chosen.goal(), str(fields["objective"]))
        await session.steer(chosen, "set_goal", **fields)
