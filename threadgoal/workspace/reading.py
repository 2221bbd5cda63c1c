"""A goal's change, as a judge is to read it."""

import re
from dataclasses import dataclass

from ..local import programs
from ..rules.text import digest, encodable
from . import patches
from .history import History

_GENERATED = re.compile(r"[.-]lock(\.\w+)?$|(^|/)go\.sum$|\.min\.\w+$")


@dataclass(frozen=True)
class Reading:
    """The whole diff of a goal."""

    files: list[str]
    """A patch for each file. Generated files come last."""
    withheld: list[str]
    """The changed files that have no patch, as they are secret or too large, or there is no Git."""
    id: str
    """It is the same for the same change, whatever the check writes each time."""

    @staticmethod
    def of(history: History) -> Reading:
        found = history.differences() if programs.find("git") else []
        with history.opened() as (_, record):
            work = [each for each in found if not record.is_output(each.name, is_new=False)]
        patch = encodable(patches.patch(found, binary=False).decode(errors="replace"))
        files = [
            re.sub(r"\nindex .*", "", x, count=1)
            for x in re.split(r"(?m)^(?=diff --git )", patch)
            if x
        ]
        files.sort(key=lambda text: bool(_GENERATED.search(text.partition("\n")[0])))
        shown = {each.name for each in found}
        withheld = [file.name for file in history.changes().files if file.name not in shown]
        return Reading(files, withheld, digest(ascii([(x.name, x.new.key) for x in work])))

    def parts(self, size: int) -> list[str]:
        """The diff in pieces of about `size` characters. Only a file that is larger is split."""
        parts = [""]
        for patch in self.files:
            title = patch.partition("\n")[0]
            for start in range(0, len(patch), size):
                piece = f"{title} (continued)\n" * bool(start) + patch[start : start + size]
                if parts[-1] and len(parts[-1]) + len(piece) > size:
                    parts.append("")
                parts[-1] += piece
        return parts
