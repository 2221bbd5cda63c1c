"""Each thread's conversation, kept outside Temporal's history so that history stays small."""

from .entry import Entry, Kind
from .shared_budget import SharedBudget
from .store import Journal

__all__ = ["Entry", "Journal", "Kind", "SharedBudget"]
