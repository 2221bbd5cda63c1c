"""Reading a score from a command's output, in the same terms as the scores before it."""

import math
import re
import shlex

_NUMBER = re.compile(
    r"(?:(?<!\w)-)?(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d*\.?\d+)(?:e[-+]?\d+)?"
    r"|\b(?:nan|inf|infinity)\b",
    re.IGNORECASE,
)
_WORD = re.compile(r"[^\W\d]+|%")
_MINUTES = re.compile(r"[\d:hm]*\d[:hm]$")  # as in 1m30s and 1:30
_PREFIXES = {"": 1, "m": 1e-3, "u": 1e-6, "µ": 1e-6, "μ": 1e-6, "n": 1e-9}
_SECONDS = {prefix + unit: size for prefix, size in _PREFIXES.items() for unit in ("s", "sec")}


def strict(command: str) -> str:
    """A command that fails if any part of a pipe in it does. Not every `sh` can do that."""
    if "|" not in command:
        return command
    in_bash = f"exec bash -o pipefail -c {shlex.quote(command)}"
    return f"command -v bash >/dev/null && {in_bash}; set -o pipefail; {command}"


def read(output: str, like: str) -> tuple[float, str]:
    """The last number and its wording, such as "took # ms". `like` is that of earlier scores.

    A time is converted to their unit. Any other difference raises a ValueError that names it.
    """
    line = next((x for x in reversed(output.splitlines()) if _NUMBER.search(x)), None)
    if line is None:
        raise ValueError("It printed no number.")
    *_, last = _NUMBER.finditer(line)
    if not math.isfinite(score := float(last[0].replace(",", ""))):
        raise ValueError(f"Its last number is {last[0]}.")
    before, after = line[: last.start()], _words(line[last.end() :])
    unit = next(iter(like.partition("#")[2].split()), "")
    if after and after[0] in _SECONDS and unit in _SECONDS:
        score, after[0] = score * (_SECONDS[after[0]] / _SECONDS[unit]), unit
    wording = " ".join([*(_MINUTES.findall(before) or _words(before)[-1:]), "#", *after])[:100]
    if like and wording != like:
        raise ValueError(
            f'Its last number reads "{wording}", and cannot be compared with "{like}".'
        )
    return score, wording


def _words(text: str) -> list[str]:
    """A plural counts as its singular."""
    return [word.removesuffix("s") if len(word) > 3 else word for word in _WORD.findall(text)]
