import asyncio
import os
import subprocess
import sys

from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig

os.environ |= {"PYDANTIC_AI_NO_BANNER": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1"}

from . import (
    budgets,
    calls,
    interfaces,
    morning,
    night,
    scale,
    serving,
    storage,
    turns,
    waiting,
    workspaces,
)
from .rig import fresh_rig

BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        *(turns.instant, turns.added, turns.slow_model, turns.empty),
        *(storage.storage, storage.sources, budgets.shared_budget, interfaces.control),
        *(
            interfaces.large_inputs,
            interfaces.commands,
            interfaces.cold_start,
            workspaces.workspace,
        ),
        *(night.takeover, night.lists, night.review, night.reports, night.start_up),
        morning.merges,
        *(calls.from_a_workflow, calls.sub_goals),
        *(waiting.after, waiting.waiting, waiting.idle_list),
        *(serving.token_delay, serving.many_readers, serving.catching_up),
        *(scale.long_goal, scale.idle_threads, scale.many_goals, scale.mass_pause),
    )
}


async def run(name: str) -> None:
    quiet = LoggingConfig(filter="error")  # the peer's payloads draw a warning each
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=quiet)))
    print(f"\n{name}: {BENCHMARKS[name].__doc__}", flush=True)
    async with fresh_rig() as rig:
        await BENCHMARKS[name](rig)


names = sys.argv[1:] or list(BENCHMARKS)
if unknown := set(names) - set(BENCHMARKS):
    sys.exit(f"No benchmark {unknown.pop()}. Choose from: {' '.join(BENCHMARKS)}")
if len(names) == 1:
    asyncio.run(run(names[0]))
else:
    for name in names:  # a process each, so that none inherits another's memory
        subprocess.run([sys.executable, "-m", "benchmarks", name], check=True)
