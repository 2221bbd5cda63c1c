"""Deterministic Temporal code: a thin shell over the rules."""

from .budget import GoalBudget
from .goal_list import GoalList
from .publisher import Publisher
from .signals import NOTHING
from .thread_goal import ThreadGoal
from .tick import GoalTick
from .ui_menu import NamedSignalsOnly
from .versioned import VERSIONED

__all__ = [
    "NOTHING",
    "VERSIONED",
    "GoalBudget",
    "GoalList",
    "GoalTick",
    "NamedSignalsOnly",
    "Publisher",
    "ThreadGoal",
]
