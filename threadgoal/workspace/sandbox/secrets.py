"""Which of a workspace's secret files a sandbox hides, from one command to the next."""

import asyncio
import json
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from ...local.home import write_private
from ..files import Survey

_COMMANDS_KEPT = 20
_CLOCK_LAG = 0.005
_running: dict[object, tuple[Path, int]] = {}


class Secrets:
    """A file stays hidden once it was, even if a command makes its folder look installed.

    A file that a command in the sandbox made, such as a key for a test, is no secret of the
    user's until somebody else writes to it.
    """

    def __init__(self, folder: Path) -> None:
        self._file = folder / "secrets.json"

    def hidden(self, survey: Survey) -> list[Path]:
        with self._saved() as saved:
            spans = [*saved["commands"]]
            spans += [
                (began, time.time_ns()) for f, began in [*_running.values()] if f == self._file
            ]
            earlier, made, hidden = set(saved["hidden"]), {}, []
            for path in survey.secrets(earlier):
                name, written = str(path.relative_to(survey.root)), _written_at(path)
                is_ours = any(began <= written <= ended for began, ended in spans)
                if name not in earlier and (is_ours or saved["made"].get(name) == written):
                    made[name] = written
                else:
                    hidden.append(name)
            saved.update(hidden=hidden, made=made)
        return [survey.root / name for name in hidden]

    @asynccontextmanager
    async def during_command(self) -> AsyncIterator[None]:
        _running[key := object()] = self._file, (began := time.time_ns())
        try:
            yield
        finally:
            del _running[key]
            await asyncio.to_thread(self._note_command, began, time.time_ns())

    def _note_command(self, began: int, ended: int) -> None:
        """Files are dated by a coarse clock, so one that is made next could seem the command's."""
        time.sleep(_CLOCK_LAG)
        with self._saved() as saved:
            saved["commands"] = [*saved["commands"], (began, ended)][-_COMMANDS_KEPT:]

    @contextmanager
    def _saved(self) -> Iterator[dict[str, Any]]:
        with FileLock(self._file.with_suffix(".lock")):
            saved: dict[str, Any] = {"hidden": [], "made": {}, "commands": []}
            with suppress(FileNotFoundError):
                saved = json.loads(self._file.read_bytes())
            before = {**saved}
            yield saved
            if saved != before:
                write_private(self._file, json.dumps(saved))


def _written_at(path: Path) -> int:
    try:
        return os.lstat(path).st_ctime_ns
    except OSError:
        return 0
