"""How many tokens a file or a piece of JSON holds. Each figure errs high."""

import base64
import io
from contextlib import suppress
from typing import Any

from ..rules.budget import estimate_tokens

PER_PIECE = 12  # roles and separators
PER_TOOLSET = 350  # providers add their own text on how to call tools
PER_IMAGE = 5000
PER_PAGE = 4500  # a PDF's page is read both as text and as an image
PER_LINKED_FILE = 20 * PER_PAGE
"""A guess for a file that the provider fetches or holds, so that its size is unknown here."""
PER_RESULT = 15_000
"""A guess for the result of a search that the provider runs."""

_SEALED = {"signature", "thoughtSignature", "thought_signature", "encrypted_content"}
_LINKS = {"file_id", "file_url", "fileUri", "file_uri"}
_MEDIA_TYPES = ("media_type", "mimeType", "mime_type", "format")


def file_tokens(media_type: str, data: bytes | str | None) -> int:
    """`data` is the file's bytes, or their base64. It is None if the file is only linked."""
    if media_type.startswith("image/"):
        return PER_IMAGE
    if data is None:
        return PER_LINKED_FILE
    if media_type == "application/pdf":
        from pypdf import PdfReader

        with suppress(Exception):  # a damaged file is sized by its bytes
            content = data if isinstance(data, bytes) else base64.b64decode(data)
            return PER_PAGE * len(PdfReader(io.BytesIO(content)).pages)
    size = len(data) if isinstance(data, bytes) else len(data) * 3 // 4
    # A token is about a byte of a document at worst, and a hundred bytes of sound or video.
    return PER_IMAGE + size // (1 if media_type.startswith(("text/", "application/")) else 100)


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
            return file_tokens(kind, data)
        case list():
            return sum(_collect(item, texts) for item in value)
        case {"type": "image" | "image_url" | "input_image"}:
            return PER_IMAGE
        case {"type": "url", "url": _}:
            return PER_LINKED_FILE
        case {"type": "redacted_thinking", "data": str(data)}:
            return len(data) // 3
        case {"data": str(data), **about} if about.get("type") != "text" and _media_type(about):
            return file_tokens(_media_type(about), data)
        case {"file_data": str(data)} if not data.startswith("data:"):
            return file_tokens("application/pdf", data)
        case dict():
            return sum(_field(name, inner, value, texts) for name, inner in value.items())
    texts.append(str(value))
    return 0


def _field(name: str, value: object, fields: dict[str, Any], texts: list[str]) -> int:
    if isinstance(value, str) and name in _SEALED:  # the model's reasoning, encrypted
        return len(value) // 3
    if isinstance(value, str) and name in _LINKS:
        return file_tokens(_media_type(fields), None)
    texts.append(name)
    return _collect(value, texts)


def _media_type(fields: dict[Any, Any]) -> str:
    return str(next(filter(None, map(fields.get, _MEDIA_TYPES)), ""))
