"""The work that a thread's workflow hands to a worker."""

from .worker import Activities

__all__ = ["Activities"]
