"""Making the repositories and worktrees that the tests work in."""

from threadgoal.local.home import home
from threadgoal.rules.text import digest
from threadgoal.testing import SimulatedThread
from threadgoal.workspace.git import git
from threadgoal.workspace.worktree import making

LOCAL = ("-c", "protocol.file.allow=always")


def write(folder, files):
    """A text of None deletes the file."""
    for name, text in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if text is None else path.write_text(text)


def commit(folder, files=()):
    """The files that are given are committed even if Git ignores them."""
    write(folder, dict(files))
    git(folder, "add", "-A")
    if files:
        git(folder, "--literal-pathspecs", "add", "-f", "--", *map(str, files))
    git(folder, "commit", "-q", "-m", "By hand")


def new_repository(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-q", "-b", "main")
    commit(folder, files)
    return folder


def add_submodule(repo, path, files):
    origin = new_repository(repo.with_name(f"origin-{digest(f'{repo}/{path}')}"), files)
    git(repo, *LOCAL, "submodule", "add", "-q", str(origin), path)
    commit(repo)
    return origin


def clone(repo, branch, target):
    git(repo, *LOCAL, "clone", "-q", "--recurse-submodules", "-b", branch, ".", str(target))
    return target


def folder_of(name):
    return home() / "runs" / digest(name)


def planned(name, source, after=None):
    return making.plan(folder_of(name), name, source, after)


def created(name, source):
    making.create(worktree := planned(name, source))
    return worktree


def thread_in(worktree):
    """A simulated thread whose folder is the one that has this worktree."""
    thread = SimulatedThread(worktree.thread_id)
    thread._workflow._folder = worktree.folder
    return thread
