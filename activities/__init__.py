"""The work that a thread's workflow hands to a worker."""

from .registry import Activities

__all__ = ["Activities"]
