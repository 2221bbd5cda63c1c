"""What changed in a git workspace since the goal began. It writes nothing to the repository."""

import asyncio
import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from .. import process
from ..agents.workspace import SKIPPED
from ..home import private_folder
from .terminal import counted

SHOWN_FILES = 20
TEST_FILE = re.compile(
    r"(^|/)(tests?/|__tests__/|specs?/|test_[^/]*$|conftest\.py$|pytest\.ini$)"
    r"|[._](test|spec)\.\w+$"
)


class _NoAnswer(Exception):
    pass


class Changes:
    def __init__(self, workspace: Path, store: Path) -> None:
        self._workspace, self._store, self._start = workspace, store, store / "start"

    async def mark_start(self, *, again: bool) -> None:
        if again:
            shutil.rmtree(self._store, ignore_errors=True)
        if not self._start.exists():
            with suppress(_NoAnswer, OSError):
                self._start.write_text((await self._snapshot())[0])

    async def summary(self) -> str | None:
        try:
            start = self._start.read_text()
            now, env = await self._snapshot()
            found = await self._git(
                env, "diff-tree", "-r", "--numstat", "-z", "--relative", start, now
            )
        except (_NoAnswer, OSError):
            return None
        rows = [row.split("\t", 2) for row in found.split("\0") if row]
        rows = [row for row in rows if SKIPPED.isdisjoint(Path(row[2]).parts)]
        if not rows:
            return "No file changed."
        added, removed = (sum(int(row[i]) for row in rows if row[i] != "-") for i in (0, 1))
        lines = [f"{counted(len(rows), 'file')} changed, +{added} -{removed}:"]
        lines += [
            f"  {name}  {'binary' if plus == '-' else f'+{plus} -{minus}'}"
            for plus, minus, name in rows[:SHOWN_FILES]
        ]
        if rows[SHOWN_FILES:]:
            lines.append(f"  and {len(rows) - SHOWN_FILES} more")
        if tests := [name for *_, name in rows if TEST_FILE.search(name)]:
            lines.append(f"Test files changed, so review them: {', '.join(tests[:SHOWN_FILES])}")
        return "\n".join(lines)

    async def _snapshot(self) -> tuple[str, dict[str, str]]:
        """A tree of the files as they are, new ones too, in an index and objects of our own."""
        paths = ("--path-format=absolute", "--git-path", "objects", "--git-path", "index")
        objects, index = (await self._git({}, "rev-parse", *paths)).splitlines()
        ours = private_folder(self._store / "objects")
        with suppress(FileNotFoundError):
            shutil.copy2(index, self._store / "index")  # so that unchanged files are not read
        env = {
            "GIT_INDEX_FILE": str(self._store / "index"),
            "GIT_OBJECT_DIRECTORY": str(ours),
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": objects,
        }
        await self._git(env, "add", "--all", ".")
        return (await self._git(env, "write-tree")).strip(), env

    async def _git(self, env: dict[str, str], *args: str) -> str:
        pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.DEVNULL}
        command = shlex.join(["git", *args])
        async with (
            asyncio.timeout(20),
            process.spawn(command, self._workspace, process.without() | env, **pipes) as git,
        ):
            output, _ = await git.communicate()
        if git.returncode:
            raise _NoAnswer
        return output.decode(errors="replace")
