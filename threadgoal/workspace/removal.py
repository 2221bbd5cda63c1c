"""Removing a thread's worktree and folder. No file is lost that a person may have written."""

import asyncio
import os
import shutil
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from ..errors import GoalError, Permanent
from ..local.home import private_folder
from .claim import note_left_out
from .folders import walk
from .git import git
from .history import History
from .workspace import Workspace
from .worktree import Worktree, commits, left_out, making
from .worktree.worktree import PREFIX

TURN_ENDS_WITHIN = 60
_LAST_COMMIT = "Keep what was uncommitted"


class _Busy(Exception):
    """A turn is running in the worktree."""


async def remove_thread(folder: Path, stop_thread: Callable[[], Awaitable[None]]) -> Path | None:
    """Stop a thread and remove its folder, unless its work cannot be committed.

    Returns the folder that now has the files that no commit holds, if there were any.
    """
    kept = None
    if worktree := await asyncio.to_thread(Worktree.of, folder):
        await _require_committable(workspace := Workspace.of(worktree), worktree)
        await stop_thread()
        give_up = time.monotonic() + TURN_ENDS_WITHIN

        def on_wait() -> None:
            if time.monotonic() > give_up:
                raise GoalError(
                    f"A turn is still running in {worktree.root}. Delete it again later."
                )

        async with workspace.locked(on_wait):
            kept = await asyncio.to_thread(remove_worktree, worktree)
    else:
        await stop_thread()
    await asyncio.to_thread(_remove_folder, folder)
    return kept


def _remove_folder(folder: Path) -> None:
    """Some tools, such as Go, leave folders read-only. What cannot be removed is an error."""
    for parent, inner, _ in os.walk(folder):
        for path in (Path(parent, name) for name in inner):
            if not (path.is_symlink() or os.access(path, os.R_OK | os.W_OK | os.X_OK)):
                path.chmod(0o700)
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)


async def _require_committable(workspace: Workspace, worktree: Worktree) -> None:
    def on_wait() -> None:
        raise _Busy

    if not await asyncio.to_thread(_is_usable, worktree):
        return
    try:
        try:
            async with workspace.locked(on_wait):
                await asyncio.to_thread(workspace.mend)
                await asyncio.to_thread(workspace.commit, _LAST_COMMIT)
        except _Busy:  # its files are changing, so only the branch can be tried
            ref = f"refs/heads/{worktree.branch}"
            await asyncio.to_thread(git, worktree.repository, "update-ref", ref, ref)
    except Permanent as error:
        raise Permanent(f"Nothing was deleted, as {worktree.root} may hold work. {error}") from None


def _is_usable(worktree: Worktree) -> bool:
    """Whether the folder may hold work, and Git can still commit that."""
    return worktree.ready and worktree.root.is_dir() and bool(worktree.linked().find_git_dir())


def remove_worktree(worktree: Worktree) -> Path | None:
    """Its commits outlive it on the branch, unless a branch of the user's has them too."""
    worktree.reload()
    kept = worktree.kept
    (workspace := Workspace.of(worktree)).mend()
    if _is_usable(worktree):
        workspace.commit(_LAST_COMMIT)
        _keep_left_out(worktree, kept)
        _keep_submodule_commits(worktree)
    elif worktree.ready and worktree.root.is_dir():  # the repository is gone
        shutil.move(worktree.root, private_folder(kept))
    if worktree.start and Path(worktree.repository, ".git").exists():
        with worktree.lock(repository=True):
            making.clear_away(worktree)
        _drop_branch_if_spare(worktree)
    worktree.start, worktree.ready = None, False
    worktree.save()
    return kept if kept.exists() else None


def _keep_left_out(worktree: Worktree, kept: Path) -> None:
    history = History.stored(worktree.folder)
    if history and history.workspace.worktree:
        with history.opened() as (store, record):
            history.catch_up(store, record)
        names = note_left_out(history).files
    else:
        names = left_out.find(worktree).files
    # A commit has a nested repository's files, but not its history.
    names += [name for name in walk(worktree.root, everything=True) if "/.git/" in name]
    for name in names:
        source, target = worktree.root / name, kept / name
        if name.endswith("/."):
            (private_folder(kept) / name).mkdir(parents=True, exist_ok=True)
        elif source.is_symlink() or source.is_file():
            private_folder(kept)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            os.link(source, target, follow_symlinks=False)


def _keep_submodule_commits(worktree: Worktree) -> None:
    """Commits that were made in a submodule get a branch there."""
    for repo in map(worktree.linked, worktree.submodules):
        if repo.root.is_dir() and repo.find_git_dir():
            commits.give_a_branch(repo, repo.head(), worktree.branch)


def _drop_branch_if_spare(worktree: Worktree) -> None:
    if tip := worktree.tip():
        # If it never got a commit, another thread's branch may be the one that has its start.
        ours = worktree.branch if tip == worktree.start else f"{PREFIX}*"
        theirs = ("--not", f"--exclude={ours}", "--branches")
        is_merged = worktree.note_if_merged()
        if is_merged or not git(worktree.repository, "rev-list", "-1", tip, *theirs, "--"):
            git(worktree.repository, "branch", "-D", worktree.branch, check=False)


async def make_way_for_next_goal(worktree: Worktree) -> Path | None:
    """Remove a worktree whose work is merged, or the next goal would start from an old commit."""

    def remove_if_merged() -> Path | None:
        workspace.mend()
        if _is_usable(worktree):
            workspace.commit(_LAST_COMMIT)
        is_spare = worktree.tip() in ("", worktree.start) or worktree.is_in_checkout()
        return remove_worktree(worktree) if is_spare else None

    async with (workspace := Workspace.of(worktree)).locked():
        return await asyncio.to_thread(remove_if_merged)
