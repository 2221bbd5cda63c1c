"""Threads as rows. They are padded by hand, as a table widget takes seconds over thousands."""

import shutil
import sys

from ...display.row import Row
from ...rules.text import dollars, headline


def is_active(row: Row) -> bool:
    """Whether the goal has not stopped, and a worker should run its turns."""
    return row.phase in ("working", "waiting") and row.drive != "external"


def shown_phase(row: Row, *, has_worker: bool) -> str:
    """A thread does not know that its worker has left."""
    if is_active(row) and not (has_worker or row.queued or row.after):
        return "no worker"
    return row.phase or ("encoded" if row.encoded else "no goal")


def table(rows: list[Row], unserved: set[str]) -> str:
    cells = [("THREAD", "PHASE", "TURNS", "TOKENS", "COST")]
    for row in rows:
        phase = shown_phase(row, has_worker=row.task_queue not in unserved)
        cost = dollars(row.cost_used) if row.cost_used else "-"
        cells.append((row.thread_id, phase, str(row.turns_used), f"{row.tokens_used:,}", cost))
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    starts = [
        "  ".join(f"{cell[i]:{'<<>>>'[i]}{width}}" for i, width in enumerate(widths))
        for cell in cells
    ]
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else 1000
    room = max(columns - len(starts[0]) - 2, 12)
    lines = [f"{starts[0]}  OBJECTIVE"]
    for start, row in zip(starts[1:], rows, strict=True):
        lines.append(f"{start}  {headline(row.objective, room)}")
        plain = row.detail.startswith("Verified") or not sys.stdout.isatty()
        if said := f"{'' if plain else row.detail} {row.remarks}".strip():
            lines.append(f"  ↳ {headline(said, columns - 4)}")
    return "\n".join(lines)
