"""Putting a worktree's files on its branch."""

import os
from concurrent.futures import ThreadPoolExecutor

from ...errors import Permanent
from ...rules.text import inert
from ..files import SETTINGS
from ..folders import TEST_KEY, is_behind_a_link, is_gits, is_secret, walk
from ..git import Names, git, joined, split
from . import aside, copies
from .linked import GITLINK, Linked
from .worktree import Worktree


def commit(worktree: Worktree, message: str) -> None:
    """Commit whatever is new. An agent may have committed by itself, or switched branches."""
    with worktree.lock():
        worktree.reload()
        if not (worktree.ready and worktree.root.is_dir()):
            raise Permanent(f"The worktree {worktree.root} is gone.")
        aside.put_back(worktree)
        repo, ref = worktree.linked(), f"refs/heads/{worktree.branch}"
        heads = [commit for commit in (repo.head(), worktree.tip()) if commit]
        heads = heads or [str(worktree.start)]
        tree = _write_tree(worktree, repo, heads[0])
        parents = repo.git("merge-base", "--independent", *heads).split()
        if parents[1:] or tree not in (
            worktree.held_back,
            repo.git("rev-parse", f"{parents[0]}^{{tree}}"),
        ):
            options = [word for parent in parents for word in ("-p", parent)]
            text = f"{inert(message).strip()}\n"
            parents = [repo.git("commit-tree", "--no-gpg-sign", *options, tree, stdin=text)]
        repo.git("update-ref", ref, parents[0])
        repo.git("symbolic-ref", "HEAD", ref)
        if worktree.held_back not in (None, tree):
            worktree.held_back = None
            worktree.save()


def return_to_branch(worktree: Worktree) -> None:
    """If someone has checked out an older commit or another branch, go back to the thread's.

    What they made there gets a branch of its own.
    """
    if not (worktree.ready and worktree.root.is_dir() and worktree.linked().find_git_dir()):
        return
    with worktree.lock():
        repo, tip = worktree.linked(), worktree.tip()
        if not (tip and (head := repo.head()) and repo.git("rev-list", "-1", f"{head}..{tip}")):
            return
        if (tree := _write_tree(worktree, repo, head)) != repo.git("rev-parse", "HEAD^{tree}"):
            message = "Keep what was uncommitted\n"
            head = repo.git("commit-tree", "--no-gpg-sign", "-p", head, tree, stdin=message)
        give_a_branch(repo, head, worktree.branch)
        repo.git("checkout", "--force", "--quiet", "--no-recurse-submodules", worktree.branch, "--")


def give_a_branch(repo: Linked, commit: str, name: str) -> None:
    """Keep a commit that no branch or tag has, on a branch whose name begins with `name`."""
    if repo.git("rev-list", "-1", commit, "--not", "--branches", "--tags", "--remotes"):
        repo.git("update-ref", f"refs/heads/{name}-{commit[:7]}", commit)


def changed_outside(worktree: Worktree) -> list[str]:
    """What the branch changes outside the goal's subfolder, with names that start there."""
    if worktree.subfolder == ".":
        return []
    outside = ("--", f":(exclude,literal){worktree.subfolder}")
    words = ("diff-tree", "-r", "-z", "--name-only", str(worktree.start), worktree.tip(), *outside)
    names = split(worktree.linked().git(*words))
    return [os.path.relpath(name, worktree.subfolder) for name in names]


def hold_back(worktree: Worktree) -> None:
    """Keep what a passing check has left off the branch, for as long as nothing else changes."""
    with worktree.lock():
        worktree.held_back = _write_tree(worktree, worktree.linked(), worktree.tip())
        worktree.save()


def _write_tree(worktree: Worktree, repo: Linked, head: str) -> str:
    # An agent that was cut off in the middle of a Git command leaves its lock behind.
    (repo.git_dir / "index.lock").unlink(missing_ok=True)
    if repo.git("diff-index", "--cached", "--name-only", head, "--"):
        repo.git("reset", "--quiet", head, "--")  # it may have staged what must stay out
    with ThreadPoolExecutor(1) as beside:
        new = beside.submit(_new_files, worktree, repo)
        modified = split(repo.git("ls-files", "-z", "--modified"))
    if gone := {name for name in modified if is_behind_a_link(repo.root, name)}:
        repo.git("update-index", "--force-remove", "-z", "--stdin", stdin=joined(gone))
    names = joined([*(name for name in modified if name not in gone), *new.result()])
    repo.git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=names)
    for name in worktree.submodules:
        _keep_submodule_fetchable(worktree, repo, name)
    return repo.git("write-tree")


def _new_files(worktree: Worktree, repo: Linked) -> list[str]:
    """Those that are not ignored, installed, secret, or mere copies of the user's."""
    if not (listed := split(repo.git("ls-files", "-z", "--others", "--exclude-standard"))):
        return []
    others, copied = Names(listed), copies.copied(worktree)  # a nested repository is listed whole
    return [
        name
        for name in walk(worktree.root)
        if name in others and not (name.endswith("/") or is_gits(name))
        if os.path.basename(name) != f"{SETTINGS}.refused"
        if not is_secret(name) or TEST_KEY.search(name)
        if copied.get(name) != copies.stamp(worktree.root / name)
    ]


def _keep_submodule_fetchable(worktree: Worktree, repo: Linked, name: str) -> None:
    """The branch may name only a submodule commit that a clone can get from its remote."""
    staged = repo.git("--literal-pathspecs", "ls-files", "--stage", "--", name).split()
    began = repo.git("rev-parse", "--verify", "--quiet", f"{worktree.start}:{name}", check=False)
    if not began or staged[:1] != [GITLINK] or staged[1] == began:
        return
    source = os.path.join(worktree.repository, name)
    if not git(source, "for-each-ref", "--contains", staged[1], "refs/remotes", check=False):
        repo.git("update-index", "--cacheinfo", GITLINK, began, name)
