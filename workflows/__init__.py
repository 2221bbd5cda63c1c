"""Deterministic Temporal code: a thin shell over the rules."""

from .thread_goal import ThreadGoal
from .tick import GoalTick
from .versioned import VERSIONED

__all__ = ["VERSIONED", "GoalTick", "ThreadGoal"]
