"""Small goals for a real model, each with a check.

    OPENAI_BASE_URL=http://127.0.0.1:8080/v1 python -m benchmarks.small_goals MODEL [--set NAME]

The set `first` has six goals and `tuning` has five, and the prompts and tools may be tuned to
both. The five in `held-out` are only for measuring: change nothing because of how they go.

They run through `threadgoal run`, or with `--peer` through the `Coder` and `Goal` of
pydantic-ai-harness. The peer has a shell, so the model's commands run as you.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from .rig import fresh_rig, row

SECONDS = 420
"""What either side may spend on one goal. A token budget would override the server's output cap."""


@dataclass
class SmallGoal:
    objective: str
    files: dict[str, str]
    check: str


FIRST = {
    "create": SmallGoal(
        "Create a file named greeting.txt that contains the line: Hello, world",
        {"README.md": "# Greetings\n"},
        "grep -x 'Hello, world' greeting.txt",
    ),
    "value": SmallGoal(
        "Change the port in config.ini from 8080 to 9090.",
        {"config.ini": "[server]\nhost = localhost\nport = 8080\n"},
        "grep -x 'port = 9090' config.ini && grep -x 'host = localhost' config.ini",
    ),
    "rename": SmallGoal(
        "In shapes.py, rename the function calc to area.",
        {"shapes.py": "def calc(width, height):\n    return width * height\n"},
        "python3 -Bc 'import shapes; assert shapes.area(2, 3) == 6' && ! grep calc shapes.py",
    ),
    "move": SmallGoal(
        "Rename the file draft.md to final.md.",
        {"draft.md": "The quarterly report.\n"},
        "grep quarterly final.md && test ! -e draft.md",
    ),
    "function": SmallGoal(
        "Write double.py with a function double(x) that returns twice x.",
        {"README.md": "# Arithmetic\n"},
        "python3 -Bc 'from double import double; assert double(21) == 42'",
    ),
    "two steps": SmallGoal(
        "Change the version in VERSION to 1.1.0, and delete the file old.log.",
        {"VERSION": "1.0.0\n", "old.log": "started\nstopped\n"},
        "grep -x 1.1.0 VERSION && test ! -e old.log",
    ),
}
UNITTEST = "python3 -B -m unittest -q"


def unit_test(module: str, *assertions: str) -> str:
    body = "".join(f"        self.{assertion}\n" for assertion in assertions)
    head = f"import unittest\n\nimport {module}\n\n\nclass Test(unittest.TestCase):\n"
    return f"{head}    def test_{module}(self):\n{body}"


TUNING = {
    "off by one": SmallGoal(
        "total(n) in sums.py should add the numbers from 1 to n, including n. Fix it.",
        {
            "sums.py": "def total(n):\n    return sum(range(1, n))\n",
            "test_sums.py": unit_test("sums", "assertEqual(sums.total(4), 10)"),
        },
        UNITTEST,
    ),
    "json": SmallGoal(
        "Turn debug off in settings.json, and keep the other settings.",
        {"settings.json": '{\n  "name": "shop",\n  "debug": true,\n  "workers": 4\n}\n'},
        "grep '\"debug\": false' settings.json && grep shop settings.json",
    ),
    "append": SmallGoal(
        "Add pears to the end of the list in shopping.txt.",
        {"shopping.txt": "bread\nmilk\n"},
        "grep -x bread shopping.txt && grep -x milk shopping.txt && grep -ix pears shopping.txt",
    ),
    "typo": SmallGoal(
        "Correct the misspelling recieve everywhere in help.md.",
        {"help.md": "# Help\n\nYou will recieve a code.\nIf you recieve none, call us.\n"},
        "! grep recieve help.md && grep 'receive none, call us' help.md",
    ),
    "import": SmallGoal(
        "circle.py fails with a NameError. Fix it.",
        {
            "circle.py": "def area(radius):\n    return math.pi * radius**2\n",
            "test_circle.py": unit_test("circle", "assertAlmostEqual(circle.area(1), 3.1416, 3)"),
        },
        UNITTEST,
    ),
}
HELD_OUT = {
    "comparison": SmallGoal(
        "is_adult in ages.py should be true from the age of 18, but it is false at 18. Fix it.",
        {
            "ages.py": "def is_adult(years):\n    return years > 18\n",
            "test_ages.py": unit_test(
                "ages", "assertTrue(ages.is_adult(18))", "assertFalse(ages.is_adult(17))"
            ),
        },
        UNITTEST,
    ),
    "yaml": SmallGoal(
        "Raise the number of replicas in deploy.yaml to 5.",
        {"deploy.yaml": "service: mailer\nreplicas: 2\nregion: north\n"},
        "grep -x 'replicas: 5' deploy.yaml && grep -x 'region: north' deploy.yaml",
    ),
    "remove a line": SmallGoal(
        "Remove the print call from prices.py.",
        {"prices.py": 'def gross(net):\n    print("net is", net)\n    return net * 1.25\n'},
        "! grep print prices.py && python3 -Bc 'import prices; assert prices.gross(4) == 5'",
    ),
    "add a function": SmallGoal(
        "Add a function whisper(text) to words.py that returns the text in lower case.",
        {
            "words.py": "def shout(text):\n    return text.upper()\n",
            "test_words.py": unit_test(
                "words",
                "assertEqual(words.shout('Hi'), 'HI')",
                "assertEqual(words.whisper('Hi'), 'hi')",
            ),
        },
        UNITTEST,
    ),
    "copy a value": SmallGoal(
        "Write the email address that is in team.txt to a new file named contact.txt.",
        {"team.txt": "Support desk\nEmail: desk@example.org\nOpen on weekdays\n"},
        "grep \"$(grep -o '[a-z]*@[a-z.]*' team.txt)\" contact.txt && grep weekdays team.txt",
    ),
}
SETS = {"first": FIRST, "tuning": TUNING, "held-out": HELD_OUT}
GOALS = FIRST | TUNING | HELD_OUT


async def ours(model: str, goal: SmallGoal, folder: Path) -> tuple[str, int, int]:
    """How the goal ended, with its tokens and requests."""
    threadgoal = [sys.executable, "-m", "threadgoal"]
    options = ["--model", f"openai-chat:{model}", "--check", goal.check]
    limits = ["--time-budget", f"{SECONDS}s"]
    run = [*threadgoal, "run", goal.objective, *options, *limits]
    subprocess.run(run, cwd=folder, stdin=subprocess.DEVNULL, stdout=sys.stderr)
    status = subprocess.check_output([*threadgoal, "status", "--json"], cwd=folder)
    ended = json.loads(status)["goal"]
    return ended["phase"], ended["tokens_used"], ended["usage"]["requests"]


async def peer(model: str, goal: SmallGoal, folder: Path) -> tuple[str, int, int]:
    from pydantic_ai import Agent
    from pydantic_ai.usage import RunUsage
    from pydantic_ai_harness.coder import Coder
    from pydantic_ai_harness.goal import Goal

    async def verify(context: object, output: object) -> str | None:
        ran = subprocess.run(goal.check, shell=True, cwd=folder, capture_output=True, text=True)
        return f"`{goal.check}` failed.\n{ran.stdout}{ran.stderr}" if ran.returncode else None

    capabilities = [Coder(working_dir=folder), Goal(goal=goal.objective, verify=verify)]
    agent = Agent(f"openai-chat:{model}", capabilities=capabilities, retries={"output": 3})
    usage = RunUsage()
    try:
        async with asyncio.timeout(SECONDS):
            await agent.run(goal.objective, usage=usage)
        ending = "complete"
    except Exception as error:
        print(error, file=sys.stderr)
        ending = type(error).__name__
    return ending, usage.total_tokens, usage.requests


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="The name that the server knows the model by.")
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--set", choices=SETS, default="first")
    parser.add_argument("--only", action="append", choices=GOALS)
    args = parser.parse_args()
    if "OPENAI_BASE_URL" not in os.environ:
        parser.error("Set OPENAI_BASE_URL to the address of an OpenAI-compatible server.")
    os.environ.setdefault("OPENAI_API_KEY", "none")
    os.environ |= {"PYDANTIC_AI_NO_BANNER": "1", "PYDANTIC_AI_NO_VERSION_CHECK": "1"}
    side = peer if args.peer else ours
    async with fresh_rig():
        for name in args.only or SETS[args.set]:
            with tempfile.TemporaryDirectory() as folder:
                for file, text in GOALS[name].files.items():
                    Path(folder, file).write_text(text)
                began = time.monotonic()
                ending, tokens, requests = await side(args.model, GOALS[name], Path(folder))
                took = time.monotonic() - began
                row(name, f"{ending}, {tokens:,} tokens, {requests} requests, {took:.0f} s")


if __name__ == "__main__":
    asyncio.run(main())
