"""`demo`: a scripted agent on the real loop, with the real tools and a check that it fails once."""

import asyncio
import shutil
from pathlib import Path

from ...hooks import CheckResult
from ...local.home import home, private_folder
from ...plugin import GoalPlugin
from ...rules.budget import estimate_tokens
from ...rules.goal import Goal
from ...turn.turn import Turn, TurnResult
from ..locks import only_run
from ..names import DEMO, RUN_QUEUE, Serving
from ..see.live import Screen
from ..session import Session
from ..terminal import tell
from .attend import attend
from .run import pick_up
from .takeover import take_over
from .worker import hosting

WORK = {
    "Bump the version": ("VERSION", "2.0.0"),
    "Write the changelog": ("CHANGELOG.md", "Faster start-up."),
    "Draft the announcement": ("ANNOUNCEMENT.md", "Version 2 is here."),
}


class ScriptedAgent:
    """It decides from the todos and the prompt alone, so it carries on after any restart."""

    def __init__(self, folder: Path, delay: float) -> None:
        self.folder, self.delay = folder, delay

    async def __call__(self, turn: Turn) -> TurnResult:
        done = [item.content for item in turn.todos if item.status == "completed"]
        if task := next((task for task in WORK if task not in done), None):
            await self._plan(turn, done, task)
            await self._write(turn, *WORK[task])
            await self._plan(turn, done := [*done, task])
            reply = f"Done: {task.lower()}."
        else:
            await self._write(turn, "CHANGELOG.md", "# 2.0.0: Faster start-up.")
            reply = "The changelog now names the version."
        if len(done) == len(WORK):
            await self._think(turn)
            await turn.call("goal_complete", {"evidence": "All three release files are written."})
        return TurnResult(reply=reply)

    async def _think(self, turn: Turn) -> None:
        """Stands in for a model request, and is counted by the size of its prompt."""
        async with turn.request(tokens := estimate_tokens(turn.prompt)) as request:
            await asyncio.sleep(self.delay)
            request.used(tokens, 40)

    async def _plan(self, turn: Turn, done: list[str], doing: str = "") -> None:
        statuses = dict.fromkeys(done, "completed") | {doing: "in_progress"}
        todos = [{"content": task, "status": statuses.get(task, "pending")} for task in WORK]
        await self._think(turn)
        await turn.call("todo", {"todos": todos})

    async def _write(self, turn: Turn, name: str, text: str) -> None:
        async def write() -> str:
            (self.folder / name).write_text(f"{text}\n")
            return f"Wrote {name}."

        await self._think(turn)
        await turn.tool("write_file", {"path": name, "text": text}, write, repeatable=True)

    def check(self, goal: Goal) -> CheckResult:
        version, notes = (
            (self.folder / n).read_text().strip() for n in ("VERSION", "CHANGELOG.md")
        )
        verb = "names" if version in notes else "does not name"
        return CheckResult(version in notes, f"CHANGELOG.md {verb} version {version}.")


async def demo(slow: bool) -> int:
    folder = home() / "demo"
    async with Session() as session:
        with only_run(await session.folder(DEMO), DEMO):
            await take_over(session.client, DEMO, [DEMO])
            thread = await session.thread(DEMO, RUN_QUEUE + DEMO)
            tell("A scripted agent plays the model. The server, tools and check are real.")
            goal = await thread.goal()
            if goal and goal.status != "complete":
                tell("Carrying on from where it was stopped.")
                await pick_up(thread, {})
            else:
                shutil.rmtree(folder, ignore_errors=True)
                await thread.set_todos([])
                await thread.clear()
                await thread.set_goal("Ship the v2 release", token_budget=20_000)
            if slow:
                tell("Kill this at any point, even with kill -9, and start it again.")
            agent = ScriptedAgent(private_folder(folder), 1.5 if slow else 0.15)
            screen = Screen(Serving(RUN_QUEUE + DEMO))
            plugin = GoalPlugin(agent, check=agent.check, on_event=screen.on_event)
            code = await attend(thread, hosting(session, RUN_QUEUE + DEMO, plugin), screen)
            session.tell_link(thread)
            return code
