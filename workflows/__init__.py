"""Deterministic Temporal code: a thin shell over the rules."""

from .budget import GoalBudget
from .goal_list import GoalList
from .publisher import Publisher
from .thread_goal import ThreadGoal
from .tick import GoalTick
from .versioned import VERSIONED

__all__ = ["VERSIONED", "GoalBudget", "GoalList", "GoalTick", "Publisher", "ThreadGoal"]
