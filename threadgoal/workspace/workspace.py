"""The one owner of a folder that goals work in: its lock, its commits and its commands."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from ..local import programs
from ..rules.text import digest
from . import files, git, snapshots
from .folders import DISPOSABLE, is_installed, parents
from .lock import FolderLock
from .prepared import Prepared, Ran
from .sandbox import Needs, Sandbox
from .shadow import Shadow, shadow
from .snapshots import LARGEST_FILE, Scanner, Version
from .worktree import Worktree, aside, commits, packages


class Workspace:
    """A folder of the user's, or one in a thread's worktree."""

    def __init__(self, folder: Path, worktree: Worktree | None = None) -> None:
        self.folder, self.worktree = folder, worktree
        programs.distrust(folder)
        self.scanner = Scanner(folder)
        self._lock = FolderLock(worktree.root if worktree else folder)

    @staticmethod
    def of(place: Workspace | Worktree | Path | str) -> Workspace:
        if isinstance(place, Workspace):
            return place
        if isinstance(place, Worktree):
            return Workspace(place.root / place.subfolder, place)
        return Workspace(Path(place).expanduser().resolve())

    @asynccontextmanager
    async def locked(self, on_wait: Callable[[], None] = lambda: None) -> AsyncIterator[None]:
        """Wait until nothing else works in this folder, and keep others out meanwhile."""
        async with self._lock.held(on_wait):
            yield

    def fingerprint(self) -> str:
        """A short name for all the work. Writing the same file again does not change it."""
        return digest(ascii(sorted(self.scanner.keys(files.work(self.folder)).items())))

    def refusal(self, path: str, *, write: bool) -> str | None:
        """Why a file tool may not touch this path, or a file in it, if it may not."""
        if cause := files.refusal(self.folder, path, write=write):
            return cause
        real = (self.folder / Path(path).expanduser()).resolve()
        for file in (real, *real.rglob("*")) if write else ():
            name = file.relative_to(self.folder).as_posix()
            if not file.is_symlink() and (cause := files.refusal(self.folder, name, write=True)):
                return cause
            if not file.is_dir() and not self._is_held(name):
                return (
                    f"Refused: no snapshot holds {name}, as it is large, cached or installed. "
                    "A change to it could not be undone."
                )
        return None

    def _is_held(self, name: str) -> bool:
        """Whether the file is in the latest snapshot, or else is new or disposable."""
        path, key = self.folder / name, self.scanner.known.get(name, ("", None))[1]
        if not DISPOSABLE.isdisjoint(name.split("/")):
            return True
        if key:
            return snapshots.is_read(key) or not os.path.lexists(path)
        folders = (self.folder / parent for parent in parents(name))
        if any(is_installed(str(f), os.listdir(f)) for f in folders if f.is_dir()):
            return False
        return not path.is_file() or path.stat().st_size <= LARGEST_FILE

    def is_whole(self) -> bool:
        """Whether the folder is there, with no file set aside for a check."""
        return self.folder.is_dir() and not (self.worktree and aside.is_in_use(self.worktree))

    def mend(self) -> None:
        """Put back what a killed check or a visitor left out of place. The caller has the lock."""
        if self.worktree:
            aside.put_back(self.worktree)
            commits.return_to_branch(self.worktree)

    def commit(self, message: str) -> None:
        """In a worktree, put the work on the branch."""
        if self.worktree:
            commits.commit(self.worktree, message)

    @contextmanager
    def swapped(
        self,
        swaps: Mapping[str, Version],
        outputs: Collection[str],
        scratch: Path,
        *,
        sandboxed: bool,
    ) -> Iterator[Shadow | None]:
        """Have commands see these files as given. A user's own files are never moved for that.

        The names start at the top of the worktree, if there is one.
        """
        if not swaps:
            yield None
        elif self.worktree:
            with aside.swapped(self.worktree, swaps, outputs):
                yield None
        else:
            with shadow(self.folder, scratch, swaps, mounted=sandboxed) as stand_in:
                yield stand_in

    def renew_times(self, names: list[str]) -> None:
        """Build tools pass over a changed file if it has an old time, as after a move."""
        for path in (self.folder / name for name in names):
            with suppress(OSError):
                if (about := path.lstat()).st_mtime < about.st_ctime - 1:
                    os.utime(path, follow_symlinks=False)

    @asynccontextmanager
    async def prepared(
        self,
        command: str,
        env: Mapping[str, str],
        sandbox: Sandbox | None = None,
        needs: Needs | None = None,
        *,
        fresh: bool = False,
    ) -> AsyncIterator[Prepared]:
        """A shell command as it has to be run here. With `fresh`, it finds no Python bytecode.

        In a worktree, each path to the user's checkout is made to lead to the worktree.
        """
        files.require_present(self.folder)
        needs = needs or Needs()
        survey = await asyncio.to_thread(files.Survey, self.folder) if sandbox or fresh else None
        if survey and fresh:
            await asyncio.to_thread(self._drop_bytecode, survey)
        if self.worktree:
            command, env = await asyncio.to_thread(packages.redirect, self.worktree, command, env)
        if sandbox and survey:
            async with sandbox.entered(self.folder, self.worktree, survey, env, needs) as entered:
                yield Prepared(command, self.folder, env, entered.launcher, entered.limits)
        elif needs.stand_in:
            folder = needs.stand_in.folder
            yield Prepared(command.replace(str(self.folder), str(folder)), folder, env)
        else:
            yield Prepared(command, self.folder, env)

    def _drop_bytecode(self, survey: files.Survey) -> None:
        """Python trusts its bytecode if a file's size and second are the same, so that goes."""
        ours = self.worktree.root if self.worktree else self.folder
        tracked = git.tracked(survey.root) if survey.bytecode else ()
        for name in set(survey.bytecode) - {name.rpartition("/")[0] for name in tracked}:
            if (survey.root / name).is_relative_to(ours):
                shutil.rmtree(survey.root / name, ignore_errors=True)

    async def run(
        self,
        command: str,
        env: Mapping[str, str],
        timeout: float | None = None,
        *,
        sandbox: Sandbox | None = None,
        needs: Needs | None = None,
        fresh: bool = False,
    ) -> Ran:
        """Run the model's code, in the sandbox if there is one."""
        env = sandbox.environment(env) if sandbox else env
        async with self.prepared(command, env, sandbox, needs, fresh=fresh) as prepared:
            return await prepared.run(timeout=timeout)
