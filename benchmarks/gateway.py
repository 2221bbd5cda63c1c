"""What the model gateway adds to the first byte of a stream: python -m benchmarks.gateway

An agent in a process of its own asks an instant model, by turns directly and through the gateway.
The worker is a real one, so the time includes the commit of each request to the SQLite journal.
"""

import asyncio
import http.client
import json
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from urllib.parse import urlsplit

from tests.support.model_server import ModelServer
from threadgoal import Settings, Turn, TurnResult

from .rig import fresh_rig, row

REPEATS = 100
KILOBYTES = (2, 100, 500)
KILOBYTE = "def parse(line: str) -> int:\n    return int(line[3:])\n" * 19


def first_byte(connection: http.client.HTTPConnection, path: str, key: str, body: bytes) -> float:
    """Milliseconds until the first byte of the stream's body."""
    began = time.perf_counter()
    connection.request("POST", f"{path}/v1/messages", body, {"x-api-key": key})
    response = connection.getresponse()
    response.read(1)
    took = (time.perf_counter() - began) * 1000
    assert response.status == 200 and b"message_stop" in response.read()
    return took


def converse(urls: list[str], key: str, kilobytes: int) -> list[list[float]]:
    """The times for each base URL, over a conversation that grows by a line each time."""
    messages = [{"role": "user", "content": f"{n} {KILOBYTE}"} for n in range(kilobytes)]
    targets = [(http.client.HTTPConnection(url.netloc), url.path) for url in map(urlsplit, urls)]
    times: list[list[float]] = [[] for _ in urls]
    for step in range(REPEATS):
        messages.append({"role": "user", "content": f"Step {step}."})
        request = {"model": "claude-sonnet-4-6", "max_tokens": 4096, "stream": True}
        body = json.dumps({**request, "messages": messages}).encode()
        for taken, (connection, path) in zip(times, targets, strict=True):
            taken.append(first_byte(connection, path, key, body))
            time.sleep(0.005)  # so that the end of one request does not delay the next
    return times


def start_model() -> str:
    """It runs until its process ends."""
    return ModelServer(lambda request: "Hello.").__enter__().url


async def main() -> None:
    loop, spawn = asyncio.get_running_loop(), multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as models, ProcessPoolExecutor(1, spawn) as agents:
        model_url = await loop.run_in_executor(models, start_model)
        os.environ |= {"ANTHROPIC_BASE_URL": model_url, "ANTHROPIC_API_KEY": "scripted-key"}
        os.environ["no_proxy"] = "127.0.0.1"

        async def agent(turn: Turn) -> TurnResult:
            async with turn.gateway() as gateway:
                urls = [model_url, gateway.anthropic_url]
                for size in KILOBYTES:
                    both = await loop.run_in_executor(agents, converse, urls, gateway.token, size)
                    added = [through - direct for direct, through in zip(*both, strict=True)]
                    median, high = statistics.median(added), statistics.quantiles(added, n=20)[-1]
                    row(f"Added to the first byte, {size} KB", f"{median:.1f} ms, p95 {high:.1f}")
            return TurnResult(made_progress=True)

        settings = Settings(max_requests=10_000, spend_limit=10**9)
        async with fresh_rig() as rig, rig.worker(agent, settings=settings):
            await rig.run_goal(turns=1)


if __name__ == "__main__":
    asyncio.run(main())
