"""The difference between two versions of a file, in the form that `git apply` takes."""

import base64
import difflib
import hashlib
import os
import re
import stat
import string
import zlib
from collections.abc import Iterator
from typing import NamedTuple

_LINK = 0o120000
_ODD = re.compile(rb'[^ -~]|["\\]')
_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()


class Version(NamedTuple):
    """A file's mode, which is 0 if there is no such file, and its content."""

    mode: int = 0
    content: bytes = b""

    @property
    def git_mode(self) -> int:
        if stat.S_ISLNK(self.mode):
            return _LINK
        return self.mode and (0o100755 if self.mode & stat.S_IXUSR else 0o100644)

    @property
    def git_id(self) -> bytes:
        blob = b"blob %d\0%s" % (len(self.content), self.content)
        return hashlib.sha1(blob).hexdigest().encode() if self.mode else b"0" * 40


class _Matcher(difflib.SequenceMatcher[bytes]):
    """Some files would take minutes. When its effort is spent, it takes the rest as rewritten."""

    effort = 2_000_000

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> difflib.Match:
        self.effort -= (ahi or 0) - alo
        if self.effort < 0:
            return difflib.Match(alo, blo, 0)
        return super().find_longest_match(alo, ahi, blo, bhi)


def is_binary(*contents: bytes) -> bool:
    return any(b"\0" in content[:8000] for content in contents)


def count(old: bytes, new: bytes) -> tuple[int, int]:
    """The lines added and removed."""
    before, after = _lines(old), _lines(new)
    same = sum(block.size for block in _Matcher(None, before, after).get_matching_blocks())
    return len(after) - same, len(before) - same


def patch(name: str, old: Version, new: Version, *, binary: bool = True) -> bytes:
    """Without `binary`, a binary file is only said to differ."""
    was, now = old.git_mode, new.git_mode
    if was and now and (was == _LINK) != (now == _LINK):
        return patch(name, old, Version(), binary=binary) + patch(
            name, Version(), new, binary=binary
        )
    a, b = _quoted(f"a/{name}"), _quoted(f"b/{name}")
    lines = [b"diff --git %s %s\n" % (a, b)]
    if not (was and now):
        lines.append(b"%s file mode %o\n" % (b"new" if now else b"deleted", was or now))
    elif was != now:
        lines.append(b"old mode %o\nnew mode %o\n" % (was, now))
    if old.content == new.content:
        return b"".join(lines) if was != now else b""
    if not is_binary(old.content, new.content):
        end = b"\t\n" if " " in name else b"\n"
        lines.append(b"--- %s%s" % (a, end) if was else b"--- /dev/null\n")
        lines.append(b"+++ %s%s" % (b, end) if now else b"+++ /dev/null\n")
        lines += hunks(old.content, new.content)
    elif binary:
        lines.append(b"index %s..%s\nGIT binary patch\n" % (old.git_id, new.git_id))
        lines += [*_literal(new.content), *_literal(old.content)]
    else:
        lines.append(b"Binary files differ\n")
    return b"".join(lines)


def hunks(old: bytes, new: bytes, context: int = 3) -> Iterator[bytes]:
    before, after = _lines(old), _lines(new)
    for group in _Matcher(None, before, after).get_grouped_opcodes(context):
        first, last = group[0], group[-1]
        yield b"@@ -%s +%s @@\n" % (_span(first[1], last[2]), _span(first[3], last[4]))
        for kind, start, end, new_start, new_end in group:
            lines = [(b" " if kind == "equal" else b"-") + line for line in before[start:end]]
            if kind != "equal":
                lines += [b"+" + line for line in after[new_start:new_end]]
            for line in lines:
                yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _lines(content: bytes) -> list[bytes]:
    return re.findall(rb"[^\n]*\n|[^\n]+", content)


def _span(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)


def _quoted(name: str) -> bytes:
    raw = os.fsencode(name)
    escaped = _ODD.sub(lambda odd: b"\\%03o" % odd[0][0], raw)
    return raw if escaped == raw else b'"%s"' % escaped


def _literal(content: bytes) -> Iterator[bytes]:
    yield b"literal %d\n" % len(content)
    packed = zlib.compress(content)
    for start in range(0, len(packed), len(_LENGTHS)):
        piece = packed[start : start + len(_LENGTHS)]
        yield b"%c%s\n" % (_LENGTHS[len(piece) - 1], base64.b85encode(piece, pad=True))
    yield b"\n"
