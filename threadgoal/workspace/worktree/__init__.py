"""A thread's own branch and folder, so that the user's checkout stays as it is."""

from .worktree import Worktree as Worktree
from .worktree import was_merged as was_merged
