"""Seeded repositories as people have them, an agent that changes them, and faults to inject."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import suppress
from pathlib import Path

from threadgoal.workspace.git import git

from .repositories import add_submodule, commit, new_repository, write

NAMES = [
    *("a.txt", "src/b.txt", "src/deep/c.txt", "tests/test_d.txt", "prod.tfvars", ".cache/e"),
    *("with space/é.txt", 'odd "q"\t*.txt', "-rf", ":(top)x", os.fsdecode(b"latin-\xff")),
    *("lib/ignored.txt", "data/rows.csv", "run.log", "f.rot", "dos.crlf", "vendor/inner.txt"),
]
IGNORED = ("lib/", "data/", "run.log")
ROT = "tr a-y b-z", "tr b-z a-y"
# Each file that the manifest names must have the size that is written beside it.
CHECK = """
import json, os, sys
sizes = json.load(open("manifest.json"))
sys.exit(not sizes or any(os.path.getsize(name) != size for name, size in sizes.items()))
"""


def text(random):
    end = random.choice(["\n", "\n", "\n", "\r\n"])
    return "".join(f"line {random.randrange(10**9)}{end}" for _ in range(random.randint(1, 3)))


def settings(random):
    """Options of Git's that a user has for all their repositories."""
    chosen = {"filter.rot.clean": ROT[0], "filter.rot.smudge": ROT[1]}
    chosen["core.autocrlf"] = random.choice(["false", "false", "input", "true"])
    env = {"GIT_CONFIG_COUNT": str(len(chosen))}
    for number, (key, value) in enumerate(chosen.items()):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env


def repository(random, folder):
    attributes = ["*.rot filter=rot", "*.crlf text eol=crlf", "* text=auto", "*.txt eol=lf"]
    top = {".gitignore": "\n".join(IGNORED), "check.py": CHECK, "manifest.json": "{}"}
    new_repository(folder, top | {".gitattributes": "\n".join(random.sample(attributes, 2))})
    if random.random() < 0.5:
        add_submodule(folder, "vendor", {"inner.txt": text(random)})
    names = [name for name in random.sample(NAMES, 10) if not (folder / name).exists()]
    files = {name: text(random) for name in names if not name.startswith("vendor")}
    commit(folder, {name: files[name] for name in files if not name.startswith(IGNORED)})
    write(folder, files)
    return folder


def change(random, root):
    """One random change. Returns the name of the file, if it is now a plain one."""
    name, kind = random.choice(NAMES), random.choice("wwwwwdlxfc")
    path = root / name
    if name.startswith(".cache") and (kind in "fd" or not os.path.lexists(path)):
        return None  # of a cache, snapshots hold only the files that are committed
    with suppress(OSError, subprocess.SubprocessError):
        if kind in "wdl":
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
            path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "w":
            path.write_bytes(text(random).encode())
            return name
        if kind == "l":
            path.symlink_to("nowhere")
        elif kind == "x":
            path.chmod(0o755)
        elif kind == "f":
            path.unlink()
            write(path, {"now a folder": text(random)})
        elif kind == "c" and (root / ".git").is_file():  # a worktree, so the branch is its own
            git(root, "add", "-A", check=False)
            git(root, "commit", "-qm", "The agent's own", check=False)
    return None


def contents(root):
    """Every entry but Git's own, with its mode and what it holds."""
    return {
        str(path.relative_to(root)): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes(),
        )
        for path in root.rglob("*")
        if ".git" not in path.relative_to(root).parts
    }


class Fault:
    """Lets so many of the product's effects happen. The next one fails, or the process dies."""

    EFFECTS = (
        *((subprocess, "run"), (sqlite3, "connect"), (os, "link"), (os, "unlink"), (os, "rmdir")),
        *((Path, "rename"), (Path, "replace"), (Path, "unlink"), (Path, "write_bytes")),
    )

    def __init__(self, after, kills):
        self.left, self.kills, self.armed = after, kills, True
        for owner, name in self.EFFECTS:
            setattr(owner, name, self._counted(getattr(owner, name)))

    def _counted(self, effect):
        def counted(*args, **options):
            self.left -= self.armed
            if self.armed and self.left == -1:
                if self.kills:
                    os._exit(9)
                raise OSError(28, "No space left on device")
            return effect(*args, **options)

        return counted
