"""What a goal has changed, in short. It is kept beside the snapshots, to be read quickly."""

from collections.abc import Iterable

from pydantic import BaseModel

from ..rules.text import counted, listed

LOST = "Changed too, and no snapshot holds what was there:"
LEFT_OUT = "In the worktree, but not on the branch:"
KEPT = "Some files were written during a check that had set them aside. Those versions are in:"


class ChangedFile(BaseModel):
    """A file, and its lines added and removed. Those are None if it is binary or large."""

    name: str
    added: int | None
    removed: int | None


class Changes(BaseModel):
    """What the goal's own turns have changed, less what was undone."""

    goal_ids: list[str] = []
    """A goal that the model sets shares the changes of the one before it."""
    files: list[ChangedFile] = []
    ignored: list[str] = []
    """The changed files that Git ignores."""
    lost: list[str] = []
    """The changed files and folders that no snapshot holds, so undo cannot put them back."""
    outside: list[str] = []
    """Those of them that a worktree's branch changes outside the workspace."""
    left_out: list[str] = []
    """What the worktree had at the last claim, and the commit lacked."""
    kept: str | None = None
    """The folder that has the files that were written while a check had them set aside."""
    untouched: bool = True
    """Nothing has changed but the ignored files that the check itself writes."""
    verified: str | None = None
    """The id of the work that passed the last claim."""

    def summary(self, most: int = 20) -> str:
        sizes = (
            f"{file.name}  "
            + ("binary or large" if file.added is None else f"+{file.added} -{file.removed}")
            for file in self.files
        )
        parts: dict[str, Iterable[str]] = {
            f"{counted(len(self.files), 'file')} changed:": list(sizes),
            f"{counted(len(self.ignored), 'ignored file')} changed:": self.ignored,
            LOST: self.lost,
            LEFT_OUT: self.left_out,
            KEPT: [self.kept] if self.kept else [],
        }
        shown = [listed(heading, names, most) for heading, names in parts.items() if names]
        return "\n".join(shown) or "No file changed."
