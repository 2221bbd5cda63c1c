"""How many tokens a request holds, before it is sent. The figure errs high.

A request is taken apart into pieces: each tool, each block of each message, and each setting. If
the provider has counted an earlier request, only the pieces that are new since then are estimated.
"""

import base64
import io
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cachetools import LRUCache
from pydantic_core import to_json

from ...rules.budget import (
    PER_IMAGE,
    PER_LINKED_FILE,
    PER_PAGE,
    PER_PIECE,
    PER_TOOLSET,
    estimate_tokens,
)
from .formats import Json

_SEALED = {"signature", "thoughtSignature", "thought_signature", "encrypted_content"}
_LINKS = {"file_id", "file_url", "fileUri", "file_uri"}
_MEDIA_TYPES = ("media_type", "mimeType", "mime_type", "format")
_HELD = ("previous_response_id", "conversation", "cachedContent", "cached_content")
"""Fields that name a context which the provider holds."""


@dataclass(frozen=True)
class Size:
    """A request's tokens, and our own estimate of each of its pieces."""

    tokens: int
    pieces: dict[int, int]


class Anchors:
    """The provider's counts for a thread's recent requests to one model."""

    def __init__(self) -> None:
        self._counted: deque[Size] = deque(maxlen=8)  # an agent's subagents have their own contexts
        self._held: LRUCache[str, int] = LRUCache(64)

    def size(self, body: Json, window: int) -> Size:
        """A context that the provider holds, and has not counted for us, may fill the `window`."""
        pieces = _by_key(body)
        alike = reversed(self._counted)
        anchor = max(alike, key=lambda one: len(one.pieces.keys() & pieces), default=Size(0, {}))
        weights = {
            key: anchor.pieces.get(key) or PER_PIECE + weigh(piece) for key, piece in pieces.items()
        }
        whole = sum(weights.values()) + (PER_TOOLSET if body.get("tools") else 0)
        if held := next(filter(None, map(body.get, _HELD)), None):
            return Size(whole + self._held.get(str(held), window), {})
        if not anchor.tokens:
            return Size(whole, weights)
        grown = anchor.tokens + sum(weights[key] for key in weights.keys() - anchor.pieces)
        dropped = sum(anchor.pieces[key] for key in anchor.pieces.keys() - weights)
        # What was dropped may have counted for little, so it lowers the figure only to the whole.
        return Size(min(grown, max(whole, grown - dropped)), weights)

    def learn(self, size: Size, read: int, written: int, response_id: str) -> None:
        self._held[response_id] = read + written
        if size.pieces:
            self._counted.append(Size(read, size.pieces))


_anchors: LRUCache[tuple[str, str], Anchors] = LRUCache(256)


def anchors(journal_id: str, model: str) -> Anchors:
    """They outlast a turn, as an agent's session does."""
    return _anchors.setdefault((journal_id, model), Anchors())


def _by_key(body: Json) -> dict[int, object]:
    """The pieces by a hash. A piece that comes twice has two."""
    seen: dict[int, int] = {}
    keyed = {}
    for piece in _pieces(body):
        key = hash(piece if isinstance(piece, str) else to_json(piece))
        seen[key] = times = seen.get(key, 0) + 1
        keyed[key + times] = piece
    return keyed


def _pieces(body: Json) -> Iterator[object]:
    for value in body.values():
        for item in value if isinstance(value, list) else [value]:
            if not isinstance(item, dict):
                yield item
            elif blocks := item.get("content") or item.get("parts"):
                if len(item) > 2:  # it has more than a role, such as tool calls
                    yield {k: v for k, v in item.items() if k not in ("content", "parts")}
                yield from map(_steady, blocks if isinstance(blocks, list) else [blocks])
            else:
                yield _steady(item)


def _steady(block: object) -> object:
    """The block without its cache marker, which an agent moves with each request."""
    if not isinstance(block, dict):
        return block
    if block.get("type") == "text":
        return block.get("text")
    return {name: value for name, value in block.items() if name != "cache_control"}


def weigh(value: object) -> int:
    """The tokens in any JSON value. A file counts by what it shows, not by its encoding."""
    texts: list[str] = []
    files = _collect(value, texts)
    return files + estimate_tokens(" ".join(texts)) + len(texts)


def _collect(value: object, texts: list[str]) -> int:
    """Add the value's text to `texts`, and return the tokens of all else in it."""
    match value:
        case str() if value.startswith("data:") and ";base64," in value[:200]:
            kind, _, data = value.removeprefix("data:").partition(";base64,")
            return _file(kind, data)
        case list():
            return sum(_collect(item, texts) for item in value)
        case {"type": "image" | "image_url" | "input_image"}:
            return PER_IMAGE
        case {"type": "url", "url": _}:
            return PER_LINKED_FILE
        case {"type": "redacted_thinking", "data": str(data)}:
            return len(data) // 3
        case {"data": str(data), **about} if about.get("type") != "text" and _media_type(about):
            return _file(_media_type(about), data)
        case {"file_data": str(data)} if not data.startswith("data:"):
            return _file("application/pdf", data)
        case dict():
            return sum(_field(name, inner, value, texts) for name, inner in value.items())
    texts.append(str(value))
    return 0


def _field(name: str, value: object, fields: Json, texts: list[str]) -> int:
    if isinstance(value, str) and name in _SEALED:  # the model's reasoning, encrypted
        return len(value) // 3
    if isinstance(value, str) and name in _LINKS:
        return PER_IMAGE if _media_type(fields).startswith("image/") else PER_LINKED_FILE
    texts.append(name)
    return _collect(value, texts)


def _media_type(fields: dict[Any, Any]) -> str:
    return str(next(filter(None, map(fields.get, _MEDIA_TYPES)), ""))


def _file(media_type: str, encoded: str) -> int:
    if media_type.startswith("image/"):
        return PER_IMAGE
    if media_type == "application/pdf":
        from pypdf import PdfReader

        with suppress(Exception):  # a damaged file is sized by its bytes
            return PER_PAGE * len(PdfReader(io.BytesIO(base64.b64decode(encoded))).pages)
    # A token is about a byte of a document at worst, and a hundred bytes of sound or video.
    document = media_type.startswith(("text/", "application/"))
    return PER_IMAGE + len(encoded) * 3 // 4 // (1 if document else 100)
