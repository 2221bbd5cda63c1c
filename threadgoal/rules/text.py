"""Measuring and shortening text by what it weighs in a payload."""

import hashlib
import re
from collections.abc import Iterable

from pydantic_core import to_json

KB = 1024

# Timings and memory addresses differ between two runs that did exactly the same thing.
_NOISE = re.compile(r"\b(?:\d+(?:\.\d+)? ?(?:ms|s|secs?|seconds)|0x[0-9a-f]{6,})\b")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def size(value: object) -> int:
    """Bytes as JSON, where escaping can multiply text by six."""
    return len(to_json(value))


def encodable(text: str) -> str:
    """Replace lone surrogates, which file names and tools produce and JSON cannot carry."""
    return text.encode(errors="replace").decode()


def inert(text: str) -> str:
    """Spell out control characters, so that the text cannot drive a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def clip(text: str, limit: int) -> str:
    """Cut the middle out of `text` until it takes at most `limit` bytes as JSON."""
    text = encodable(text)
    clipped, keep = text, min(len(text), limit)
    while (excess := size(clipped) / limit) > 1 and keep:
        keep = int(keep / excess * 0.98) if clipped is not text else max(0, keep - 40)
        head, tail = text[: keep // 2], text[len(text) - keep // 2 :]
        clipped = f"{head}\n[{len(text) - len(head) - len(tail)} characters cut]\n{tail}"
    return clipped


def clip_lines(text: str, limit: int) -> str:
    """Cut whole lines from the middle of a tool's output, and say which, to fit `limit` bytes."""
    if len(data := encodable(text).encode()) <= limit:
        return text
    half = max(limit - 120, 0) // 2
    start, end = data.rfind(b"\n", 0, half) + 1, data.find(b"\n", len(data) - half) + 1
    if not 0 < start < end:  # the lines are too long to keep whole
        return clip(text, limit)
    head, cut, tail = (piece.decode() for piece in (data[:start], data[start:end], data[end:]))
    if numbers := re.findall(r"(?m)^ *(\d+)\t", cut):  # a file, read with its line numbers
        first, last = numbers[0], numbers[-1]
        return f"{head}[Lines {first} to {last} are cut. Read again from line {first}.]\n{tail}"
    before = head.count("\n")
    lines = f"Lines {before + 1} to {before + len(cut.splitlines())}"
    return f"{head}[{lines} of this output are cut. To see them, ask for less at a time.]\n{tail}"


def headline(text: str, width: int = 80) -> str:
    """The start of `text` on one line."""
    start = text.split(maxsplit=width)[:width]  # so that a long text is not read to its end
    line = encodable(" ".join(word[: width + 1] for word in start))
    return line if len(line) <= width else line[: width - 1] + "…"


def gist(text: str, width: int) -> str:
    """Both ends of `text` on one line, as an error's cause and a reply's summary come last."""
    line = encodable(" ".join(text.split()))
    return (
        line if len(line) <= width else f"{line[: width // 3]} … {line[width // 3 + 3 - width :]}"
    )


def listed(heading: str, names: Iterable[str], most: int = 20) -> str:
    """A heading, and the first names under it, one on each line."""
    lines = [name.replace("\n", "\\n") for name in names]
    more = [f"and {len(lines) - most:,} more"] if lines[most:] else []
    return "\n  ".join([heading, *lines[:most], *more])


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(cost: float) -> str:
    """In cents, unless that would hide what there is."""
    return f"${cost:,.{4 if 0 < cost < 0.00995 else 2}f}"


def fence(text: str, shortest: int) -> str:
    """Enough backticks to hold `text` in Markdown."""
    return "`" * max(shortest, 1 + max(map(len, re.findall("`+", text)), default=0))


def code_span(line: str) -> str:
    """A line as Markdown code, the one form in which no renderer finds links or markup."""
    return f"{fence(line, 1)} {line} {fence(line, 1)}"


def digest(text: str, length: int = 16) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]


def mark(action: str, result: str = "") -> str:
    """A short name for something that happened, equal when the same thing happens again."""
    return digest(f"{action}\0{_NOISE.sub('', result)}", 8)
