"""The work that a thread's workflow hands to a worker."""

from .crew import Crew, Wanted
from .expiry import Expiry
from .registry import Activities

__all__ = ["Activities", "Crew", "Expiry", "Wanted"]
