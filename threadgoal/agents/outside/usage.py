"""How an outside agent's usage is counted: by the gateway, and beyond that by what it reports.

A turn that neither counts must not be followed by another under a budget. It may be cut off at any
point, so it leaves a note in the journal before it begins, and the next attempt halts on that note.
A run that a limit turned away is excused, but only a few in a turn that had done work by then.
A shared budget is told of an uncounted run too, so that other threads' agents do not repeat it.
"""

import asyncio
import shlex
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Literal

from ...errors import Permanent, Transient, Unusable
from ...gateway import Gateway, providers
from ...rules.text import headline
from ...rules.usage import Usage
from ...turn.turn import Turn
from . import unrouted
from .notes import newest

Kind = Literal["token", "cost"]
KINDS: tuple[Kind, ...] = ("token", "cost")
NOTE = {"uncounted": 1}
"""The numbers on a note. Its data names the kinds of usage that nothing has counted."""
EXCUSED, MOST_EXCUSED = "excused:", 2
"""A note may instead hold this word, and how many of the turn's runs worked and were excused."""
_AFTERWARDS = "A budget counts only what the agent reports, and one turn can pass it."


class ReportedUsage:
    """Charges an agent's reports, and knows which kinds of usage nothing has counted."""

    def __init__(self, turn: Turn, advice: str) -> None:
        self.turn, self._advice = turn, advice
        self.gateway: Gateway | None = None
        self._uncounted = set(KINDS)
        self._distrusted: set[Kind] = set()
        self._noted: set[Kind] = set()
        self._begun = False
        self._beside_gateway = Usage()
        self.worked = False
        """The run got further than its first request, so it may have spent much."""

    @property
    def metered(self) -> bool:
        """Whether the agent's requests pass the gateway, which has then charged them already."""
        return bool(self.gateway and self.gateway.used.is_set())

    @property
    def _is_counted(self) -> bool:
        return self.metered or len(self._uncounted) < len(KINDS)

    async def begin(self) -> None:
        """Call this just before the agent gets its prompt."""
        self._begun = True
        await self._note()

    async def charge(self, tokens: int | None, cost: float | None) -> None:
        """None is unknown, which is not the same as zero."""
        if self.metered:
            self._beside_gateway += Usage(tokens=tokens or 0, cost=cost or 0)
            return
        given = {"token": tokens, "cost": cost}
        self._uncounted -= {kind for kind in KINDS if given[kind] is not None} - self._distrusted
        if tokens or cost:
            await self.turn.charge(tokens or 0, cost or 0, final=True)
        await self._note()

    async def charge_unrouted(self) -> None:
        """Call this once the gateway has closed, and so has charged all that it will."""
        if (reported := self._beside_gateway) != Usage():
            whole = "token" not in self._distrusted
            await unrouted.charge(self.turn, reported, tokens_are_whole=whole)

    def distrust(self, kind: Kind, why: str) -> None:
        """The agent's reports of this kind are too low to hold a budget with."""
        self._distrusted.add(kind)
        if not self.gateway:
            self.turn.unmeasured(kind, why)

    async def _note(self) -> None:
        uncounted = self._uncounted if self._begun and not self.metered else set()
        if uncounted != self._noted:
            self._noted = set(uncounted)
            await self.turn.remember(" ".join(sorted(uncounted)), numbers=NOTE)

    async def _note_when_metered(self) -> None:
        if self.gateway:
            await self.gateway.used.wait()
            await self._note()

    async def _settle(self, detail: str = "") -> None:
        """Halt if a budget went uncounted. The note goes, so that a resume gets one more turn."""
        await self._note()
        uncounted = [kind for kind in KINDS if kind in self._noted]
        await self._excuse()
        if uncounted or self._is_counted:
            await self.turn.note_uncounted(*uncounted)
        for kind in uncounted:
            if detail and self.turn.goal:
                self._halt_for_cut_run(kind, f"{detail} ")
            why = f"the agent reported no {kind} usage. {detail} {self._advice}"
            self.turn.unmeasured(kind, " ".join(why.split()))

    async def _excuse(self) -> None:
        self._begun = False
        await self._note()

    async def _forgive(self) -> bool:
        """Excuse a run that a limit ended, unless too many have worked with nothing counted."""
        await self._note()
        if self.worked and self._noted:
            last = await newest(self.turn, lambda entry: entry.data.startswith(EXCUSED), "memory")
            earlier = int(last.data.split()[1]) if last and last.turn == self.turn.id else 0
            if earlier >= MOST_EXCUSED:
                return False
            await self.turn.remember(f"{EXCUSED} {earlier + 1}", numbers=NOTE)
        await self._excuse()
        return True

    def _halt_for_cut_run(self, kind: Kind, detail: str = "") -> None:
        """The agent may well report at its end, so the usual advice would mislead."""
        try:
            self.turn.unmeasured(kind, "")
        except Permanent:
            raise Permanent(
                f"A run was cut off, and the agent had reported no {kind} usage by then, so a "
                f"budget cannot count what that run spent. {detail}To allow another run: "
                f"threadgoal resume --thread {shlex.quote(self.turn.thread_id)}"
            ) from None

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        """Wrap the agent's run, and halt if it or the run before it went uncounted."""
        if last := await newest(self.turn, lambda entry: entry.numbers == NOTE, "memory"):
            if last.data:
                await self.turn.remember("", numbers=NOTE)
            if uncounted := [kind for kind in KINDS if kind in last.data.split()]:
                await self.turn.note_uncounted(*uncounted)
            for kind in uncounted:
                self._halt_for_cut_run(kind)
        await self.turn.require_counted()
        noting = asyncio.create_task(self._note_when_metered())
        try:
            yield
        except asyncio.CancelledError:
            if self.turn.goal and self.turn.goal.status == "paused":  # only the host can go on
                await self._excuse()
            raise
        except Permanent:
            await self._excuse()
            raise
        except Exception as error:
            if not (isinstance(error, Transient) and await self._forgive()):
                await self._settle(f"It failed with: {headline(str(error), 500)}")
            raise
        else:
            await self._settle()
        finally:
            noting.cancel()


class Counting:
    """Counts each run of one agent. `advice` says how to get it to report its usage."""

    def __init__(self, advice: str) -> None:
        self._advice, self._warned = advice, False

    @asynccontextmanager
    async def run(self, turn: Turn) -> AsyncIterator[ReportedUsage]:
        if not (has_key := bool(providers.configured())):
            self._warn(
                "The worker has no Anthropic, OpenAI or Gemini API key, so the agent uses its own "
                "sign-in."
            )
        usage = ReportedUsage(turn, self._advice)
        try:
            async with (
                turn.gateway() if has_key else nullcontext() as usage.gateway,
                usage.watched(),
            ):
                yield usage
                # Some agents print the provider's error, and then end as if all is well.
                failure = usage.gateway and usage.gateway.failure()
                if isinstance(failure, Transient | Unusable) and not turn.concluded:
                    raise failure
                if has_key and not usage.metered:
                    self._warn("The agent sent no request through the model gateway.")
        finally:
            await usage.charge_unrouted()

    def _warn(self, why: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(f"{why} {_AFTERWARDS}", stacklevel=1)
