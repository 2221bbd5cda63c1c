"""Planning a thread's branch, and making its folder behave like the user's checkout."""

import re
import time
from pathlib import Path

from ...errors import Permanent, Refused
from ...rules.text import digest
from .. import files
from ..git import git, submodules
from . import aside, copies, packages
from .worktree import PREFIX, Worktree

_NO_REF = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|$)|[/.]$|[^/]{80}")


def checkout_of(source: Path) -> Path:
    """The top of the user's checkout. If Git refuses to work there, its own message is raised."""
    if not (files.repository(source) / ".git").exists():
        raise Refused("invalid", f"A worktree needs a Git repository, and {source} is in none.")
    return Path(git(source, "rev-parse", "--show-toplevel"))


def has_uncommitted(source: Path, but: Path | None = None) -> bool:
    """Whether the user's checkout holds work that a worktree would lack."""
    inside = but and but.resolve().is_relative_to(checkout_of(source))
    which = [":/", f":(exclude,literal){but.resolve()}"] if but and inside else []
    return bool(git(source, "status", "--porcelain", "-uall", "--", *which))


def plan(thread_folder: Path, thread_id: str, source: Path, after: str | None = None) -> Worktree:
    """The branch will start at the user's last commit, or at the end of the branch `after`."""
    source, known = source.resolve(), Worktree.of(thread_folder)
    if known and known.start:
        if source.is_relative_to(known.repository) or source.is_relative_to(known.root):
            return known
        raise Refused(
            "not_allowed",
            f"Thread {thread_id} has a worktree of {known.repository}. Use another --thread.",
        )
    top = checkout_of(source)
    if not (base := after or git(top, "rev-parse", "--verify", "--quiet", "HEAD", check=False)):
        raise Refused("invalid", f"A worktree starts from a commit, and {top} has no commit yet.")
    subfolder = str(source.relative_to(top))
    planned = Worktree(thread_folder, thread_id, str(top), subfolder, PREFIX + thread_id, base)
    if known and known.repository == planned.repository:
        planned.moved_from = known.moved_from
    _choose_branch(planned)
    planned.save()
    return planned


def _choose_branch(worktree: Worktree) -> None:
    """An id that Git cannot take as a name, here or at all, is spelt plainly with a hash."""
    thread_id = worktree.thread_id
    listed = git(worktree.repository, "for-each-ref", "--format=%(refname)", "refs/heads")
    taken = [ref.removeprefix("refs/heads/") for ref in listed.split("\n")]
    name = f"{worktree.branch}/".casefold()
    others = (f"{other}/".casefold() for other in taken if other != worktree.branch)
    if _NO_REF.search(worktree.branch) or any(
        name.startswith(other) or other.startswith(name) for other in others
    ):
        plain = re.sub(r"[^\w-]+", "-", thread_id).strip("-")[:40]
        worktree.branch = f"{PREFIX}{plain}-{digest(thread_id, 6)}"
    for branch in {worktree.branch, PREFIX.rstrip("/")}.intersection(taken):
        raise Refused(
            "not_allowed",
            f"Thread {thread_id} needs the branch {worktree.branch}, but the repository has "
            f"a branch {branch} that is not this thread's. Rename or delete that one.",
        )


def create(worktree: Worktree) -> None:
    """Make the branch and the folder, or whatever is missing of them."""
    with worktree.lock():
        worktree.reload()
        if not Path(worktree.repository, ".git").exists():
            raise Permanent(
                f"The repository {worktree.repository} is gone. "
                "If you have moved the project, run the command again in its new folder."
            )
        try:
            if worktree.ready and worktree.root.is_dir():
                worktree.linked().repair()
                if not aside.is_in_use(worktree):
                    _add_what_it_lacks(worktree)
            else:
                _check_out(worktree)
        except OSError as error:
            raise Permanent(f"The worktree {worktree.root} cannot be made: {error}") from None


def _check_out(worktree: Worktree) -> None:
    """If that fails, nothing is left of it but a branch that holds work."""
    try:
        with worktree.lock(repository=True):
            if not worktree.start:
                _choose_branch(worktree)
                worktree.start = _resolve_base(worktree)
            clear_away(worktree)
            if not worktree.tip():
                git(worktree.repository, "branch", "--no-track", worktree.branch, worktree.start)
            worktree.linked().add(worktree.branch)
        worktree.linked().fill()
        _add_what_it_lacks(worktree)
    except Permanent, OSError:
        with worktree.lock(repository=True):
            clear_away(worktree)
            if worktree.tip() == worktree.start:
                git(worktree.repository, "update-ref", "-d", f"refs/heads/{worktree.branch}")
                worktree.start = None
                worktree.save()
        raise


def _add_what_it_lacks(worktree: Worktree) -> None:
    """Add the submodules, the installed packages and the ignored files that it lacks."""
    _add_submodules(worktree, "")
    if not worktree.ready:
        worktree.made_at = time.time_ns() - 20_000_000  # the clock that dates files lags a little
    (worktree.root / worktree.subfolder).mkdir(parents=True, exist_ok=True)
    packages.lend(worktree)
    copies.copy_once(worktree)
    worktree.ready = True
    worktree.save()


def _add_submodules(worktree: Worktree, parent: str) -> None:
    """Each is a worktree of the user's own submodule, so none is downloaded again."""
    outer = worktree.linked(parent)
    paths = submodules(outer.source)
    wanted = outer.tree(outer.head()) if paths else {}
    for path in (path for path in paths if wanted.get(path)):
        name = f"{parent}/{path}".removeprefix("/")
        inner = worktree.linked(name)
        if not inner.root.is_dir() or any(inner.root.iterdir()):
            continue
        if not git(inner.source, "cat-file", "-t", wanted[path], check=False):
            raise Permanent(
                f"The submodule {name} lacks the commit {wanted[path][:12]}. "
                "Run git submodule update in your checkout."
            )
        worktree.submodules = sorted({*worktree.submodules, name})
        worktree.save()
        with worktree.lock(repository=True):
            inner.remove()
            inner.add("--detach", wanted[path])
        inner.fill()
        _add_submodules(worktree, name)


def clear_away(worktree: Worktree) -> None:
    """Remove the folder. It is marked as unready first, so that no half of it is ever committed."""
    worktree.ready, worktree.held_back = False, None
    worktree.save()
    aside.discard(worktree)
    copies.forget(worktree)
    for submodule in ("", *worktree.submodules):
        worktree.linked(submodule).remove()
    worktree.submodules = []


def _resolve_base(worktree: Worktree) -> str:
    """A thread that never started passes on its own base. A merged one may have no branch."""
    if not worktree.base.startswith(PREFIX):
        return git(worktree.repository, "rev-parse", "--verify", worktree.base)
    if tip := worktree.tip(worktree.base):
        return tip
    for other in worktree.others():
        if worktree.base in (other.branch, PREFIX + other.thread_id):
            if not other.start:
                return _resolve_base(other)
            if tip := other.tip():
                return tip
    return git(worktree.repository, "rev-parse", "HEAD")
