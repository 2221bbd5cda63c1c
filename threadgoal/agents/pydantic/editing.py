"""Replacing text in a file, with errors that show a model what to send instead."""

from difflib import SequenceMatcher

from ...rules.text import counted

_NEAR_LINES = 40
_SEARCHED_LINES = 20_000


class NoEdit(Exception):
    """The edit cannot be made. The message is for the model."""


def edited(text: str, old: str, new: str, *, every: bool) -> tuple[str, int]:
    """The text after the edit, and the number of places that changed."""
    if old == new:
        raise NoEdit("old_text and new_text are the same, so the edit would change nothing.")
    if not old and text:
        raise NoEdit("old_text is empty. To add text, repeat the line before it in both texts.")
    if "\r\n" in text and _with_crlf(old) in text:  # models write LF whatever the file has
        old, new = _with_crlf(old), _with_crlf(new)
    if not (count := text.count(old)):
        raise NoEdit(f"old_text is not in the file. {_nearest(text, old)}")
    if count > 1 and not every:
        raise NoEdit(
            f"old_text is in the file {counted(count, 'time')}, at lines {_places(text, old)}. "
            "Add a line beside it to choose one, or set replace_all to change them all."
        )
    return text.replace(old, new), count


def numbered(lines: list[str], start: int, end: int) -> str:
    """These lines with their numbers, as read_file shows them."""
    start = max(start, 0)
    return "\n".join(f"{n}\t{line[:500]}" for n, line in enumerate(lines[start:end], start + 1))


def _with_crlf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\n", "\r\n")


def _places(text: str, old: str) -> str:
    line, numbers = 1, []
    for before in text.split(old, 20)[:-1]:
        numbers.append(line := line + before.count("\n"))
        line += old.count("\n")
    return ", ".join(map(str, numbers))


def _nearest(text: str, old: str) -> str:
    """The lines that are most like the longest line of `old`."""
    if not (lines := text.splitlines()):
        return "The file is empty."
    wanted = [line.strip()[:200] for line in old.splitlines()]
    matcher = SequenceMatcher(b=(longest := max(wanted, key=len)))

    def likeness(index: int, *, exact: bool = False) -> float:
        matcher.set_seq1(lines[index].strip()[:200])
        return matcher.ratio() if exact else matcher.quick_ratio()

    likely = sorted(range(min(len(lines), _SEARCHED_LINES)), key=likeness, reverse=True)[:50]
    start = max(likely, key=lambda index: likeness(index, exact=True)) - wanted.index(longest)
    shown = numbered(lines, start - 2, max(start, 0) + min(len(wanted), _NEAR_LINES) + 2)
    return f"Copy it from these nearest lines, without their numbers:\n{shown}"
