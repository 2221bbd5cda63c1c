"""Deterministic Temporal code: a thin shell over the rules."""

from .thread_goal import ThreadGoal
from .tick import GoalTick

__all__ = ["GoalTick", "ThreadGoal"]
