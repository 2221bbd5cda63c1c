"""Budgets against a model server that bills with real tokenizers."""

import asyncio
import base64
import functools
import inspect
import json
import os
import random
import re
from pathlib import Path

import pytest
from pydantic_ai import Agent

from tests.support.harness import PROGRAMS
from tests.support.model_server import Say

RUNS = 210
# Two very different vocabularies. Both are wasteful on CJK, and the second splits every digit.
TOKENIZERS = ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
CODE = inspect.getsource(random) + inspect.getsource(asyncio.base_events)
PROSE = " ".join(re.findall(r"# ([A-Za-z ,.']{40,})", CODE))


def _cut(rng, text, length):
    start = rng.randrange(len(text))
    return (text[start:] + text * (length // len(text) + 1))[:length]


def _json(rng, length):
    rows = [
        {"id": rng.getrandbits(60), "key": base64.b64encode(rng.randbytes(12)).decode()}
        for _ in range(length // 55 + 1)
    ]
    return json.dumps(rows)


OUTPUTS = {
    "prose": lambda rng, length: _cut(rng, PROSE, length),
    "code": lambda rng, length: _cut(rng, CODE, length),
    "json": _json,
    "cjk": lambda rng, length: "".join(
        chr(rng.randrange(0x4E00, 0x9FA0)) for _ in range(length // 3)
    ),
}


def tokenizer(name):
    # A machine may set a limit of years here, which the hub's HTTP client cannot wait for.
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "600"
    from tokenizers import Tokenizer  # only in the slow extra

    saved = PROGRAMS / f"{Path(name).name}.json"
    if not saved.exists():
        Tokenizer.from_pretrained(name).save(str(saved))
    loaded = Tokenizer.from_file(str(saved)).compile()
    return functools.cache(lambda text: len(loaded.encode(text, add_special_tokens=False).ids))


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", TOKENIZERS)
async def test_budgets_are_neither_exceeded_nor_left_unspent(goals, serve, scripted, name):
    def script(request):
        rng = random.Random(len(request.text))
        words = OUTPUTS["prose"](rng, rng.choice([0, 50, 400, 6000]))
        run = int(re.search(r"Run (\d+)", request.text)[1])
        wraps_up = "no request after" in request.tail and run % 2  # half ignore the advice
        ends_turn = rng.random() < 0.1 and "Left:" not in request.tail
        calls = [("work", {"run": run, "n": len(request.text)})]
        return Say(words or "Ok.", [] if wraps_up or ends_turn else calls)

    async def work(run: int, n: int) -> str:
        rng = random.Random(f"{run} {n}")
        return OUTPUTS[list(OUTPUTS)[run // 2 % 4]](rng, rng.choice([100, 1000, 5000, 30_000]))

    model, slots = scripted(script, tokens=tokenizer(name)), asyncio.Semaphore(6)

    async def one(run):
        budget = int(2000 * 50 ** random.Random(run).random())
        async with slots:
            thread = goals.thread(f"{goals.task_queue}-{run}")
            await thread.set_goal(f"Run {run}", token_budget=budget)
            goal = await thread.wait()
        bills = [r.billed for r in list(model.requests) if f"Run {run}\n" in r.text]
        assert (goal.status, goal.tokens_used) == ("budget_limited", sum(bills)), run
        return goal.tokens_used / budget, (budget - goal.tokens_used) / max(bills)

    async with serve(Agent(model.openai(), tools=[work])):
        shares, unspent = zip(*await asyncio.gather(*map(one, range(RUNS))), strict=True)
    print(f"{name}: at most {max(shares):.4f} of a budget, {max(unspent):.2f} requests unspent")
    assert max(shares) <= 1.01 and max(unspent) <= 2
