"""A goal's scores, and telling a gain from noise."""

from collections.abc import Sequence
from math import fsum, sqrt
from typing import Literal

from pydantic import BaseModel

from .text import clip

Direction = Literal["minimize", "maximize"]

SAMPLES = 5
"""How often a score is measured before it is believed."""
STANDARD_ERRORS = 3
"""With five samples on each side, chance alone gains this many about once in a hundred tries."""
TRIES = 20


class Try(BaseModel):
    """What one turn's change scored."""

    turn: int
    score: float | None = None
    """Null if it was not measured, as when the check failed."""
    kept: bool = False
    why: str = ""
    """Why it has no score."""
    taken_back: list[str] = []
    """The first few of the files that went back."""

    def __str__(self) -> str:
        score = "no score" if self.score is None else shown(self.score)
        remark = "kept" if self.kept else self.why
        return f"turn {self.turn}: {score}{remark and f' ({remark})'}"


class Scores(BaseModel):
    """Where a goal with a score stands."""

    direction: Direction
    target: float | None = None
    start: float | None = None
    """Null if the check failed before the work."""
    samples: list[float] = []
    """The measurements of the best files."""
    wording: str = ""
    """The words around the number that a command printed, such as "took # ms"."""
    tries: list[Try] = []
    """The latest turns."""
    gains: int = 0
    misses: int = 0
    """How many turns in a row have brought no gain."""
    is_over: bool = False
    """The goal has been complete. Later work on it, as after feedback, is verified as usual."""
    step: int = 0
    """The step of the workspace's snapshots at which it last held the best files."""
    tests: str = ""
    """What the tests showed of the best files."""

    @property
    def best(self) -> float | None:
        return mean(self.samples) if self.samples else None

    @property
    def is_at_target(self) -> bool:
        return self.target is not None and bool(self.samples) and self._gain([self.target]) <= 0

    @property
    def way_back(self) -> str:
        """For a person: what was taken back, and how to get it again."""
        turns = {name: each.turn for each in self.tries for name in each.taken_back}
        names = ", ".join(f"{name} (turn {turn})" for name, turn in turns.items())
        return (
            "To see a turn that was not kept, run `threadgoal diff --turn N`. To get its files "
            f"back, run `threadgoal undo --to N`.{names and f' Taken back: {clip(names, 400)}.'}"
        )

    def _gain(self, samples: Sequence[float]) -> float:
        difference = mean(samples) - mean(self.samples)
        return difference if self.direction == "maximize" else -difference

    def wants_more(self, samples: Sequence[float]) -> bool:
        """Whether to measure a change again. One that is no better is not worth the time."""
        is_exact = len(samples) > 1 and len({*samples}) == len({*self.samples}) == 1
        is_hopeless = bool(samples and self.samples) and self._gain(samples) <= 0
        return len(samples) < SAMPLES and not (is_exact or is_hopeless)

    def is_beaten_by(self, samples: Sequence[float]) -> bool:
        """Whether these are better than the best by more than the noise of both."""
        if not self.samples:
            return True
        noise = sqrt(_squared_error(samples) + _squared_error(self.samples))
        return self._gain(samples) > STANDARD_ERRORS * noise

    def __str__(self) -> str:
        best = "There is no score yet" if self.best is None else f"Best score {shown(self.best)}"
        start = "" if self.start is None else f", from {shown(self.start)} at the start"
        target = "" if self.target is None else f"; the target is {shown(self.target)}"
        tries = f" Tried in {', '.join(map(str, self.tries))}." if self.tries else ""
        return f"{best}{start}{target}.{tries}"


def mean(samples: Sequence[float]) -> float:
    """Equal samples give exactly their value, so that rounding never looks like a gain."""
    return samples[0] + fsum(each - samples[0] for each in samples) / len(samples)


def _squared_error(samples: Sequence[float]) -> float:
    count, middle = len(samples), mean(samples)
    return fsum((each - middle) ** 2 for each in samples) / max(count - 1, 1) / count


def shown(score: float) -> str:
    return f"{score:.0f}" if 10**5 <= abs(score) < 10**15 else f"{score:.5g}"
