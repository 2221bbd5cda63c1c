"""Readers in a process of their own: python -m benchmarks.readers SIDE ADDRESS ID COUNT"""

import asyncio
import json
import sys
import time

from temporalio.client import Client
from temporalio.contrib.workflow_streams import WorkflowStreamClient

from threadgoal import Goals


def delays(text: str) -> list[float]:
    """Each token is the time at which it was written."""
    now = time.time()
    return [now - float(token) for token in text.split()]


async def ours(client: Client, thread_id: str, count: int) -> list[float]:
    thread, found = Goals(client).thread(thread_id), []
    async for event in thread.events():
        if event.kind == "goal":
            print(flush=True)
        found += delays(event.text) if event.kind == "text" else []
        if len(found) >= count:
            break
    return found


async def peer(client: Client, workflow_id: str, count: int) -> list[float]:
    found = []
    print(flush=True)
    async for item in (
        WorkflowStreamClient.create(client, workflow_id).topic("text", type=str).subscribe()
    ):
        found += delays(item.data)
        if len(found) >= count:
            break
    return found


async def crowd(client: Client, thread_id: str, count: int) -> list[float]:
    """They read until this process is ended."""
    goals, ready = Goals(client), asyncio.Barrier(count)

    async def read() -> None:
        async for event in goals.thread(thread_id).events():
            event.model_dump_json()
            if event.kind == "goal" and await ready.wait() == 0:
                print(flush=True)

    await asyncio.gather(*(read() for _ in range(count)))
    return []


async def main(side: str, address: str, name: str, count: str) -> None:
    read = {"ours": ours, "peer": peer, "crowd": crowd}[side]
    print(json.dumps(await read(await Client.connect(address), name, int(count))), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
