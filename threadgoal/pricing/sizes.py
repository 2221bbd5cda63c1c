"""How many tokens a file or a piece of JSON holds. Each figure errs high."""

import base64
import io
from contextlib import suppress
from typing import Any

lazy from pypdf import PdfReader
lazy from tinytag import TinyTag

from ..rules.budget import estimate_tokens

PER_PIECE = 12  # roles and separators
PER_TOOLSET = 350  # providers add their own text on how to call tools
PER_IMAGE = 5000
PER_MINI_IMAGE = 2833 + 8 * 5667
"""What GPT-4o mini counts for an image that takes the most tiles."""
PER_SECOND_OF_SOUND, PER_SECOND_OF_VIDEO = 32, 300
PER_PAGE = 4500  # a PDF's page is read both as text and as an image
PER_LINKED_FILE = 20 * PER_PAGE
"""A guess for a file that the provider fetches or holds, so that its size is unknown here."""
PER_RESULT = 15_000
"""A guess for the result of a search that the provider runs."""

_SEALED = {"signature", "thoughtSignature", "thought_signature", "encrypted_content"}
_LINKS = {"file_id", "file_url", "fileUri", "file_uri"}
_MEDIA_TYPES = ("media_type", "mimeType", "mime_type", "format")


def file_tokens(media_type: str, data: bytes | str | None, model: str = "") -> int:
    """`data` is the file's bytes, or their base64. It is None if the file is only linked."""
    if media_type.startswith("image/"):
        return PER_MINI_IMAGE if "gpt-4o-mini" in model else PER_IMAGE
    if data is None:
        return PER_LINKED_FILE
    is_document = media_type.startswith(("text/", "application/"))
    is_video = media_type.startswith("video/")
    with suppress(Exception):  # a file that cannot be read is sized by its bytes
        if media_type == "application/pdf":
            return PER_PAGE * len(PdfReader(_opened(data)).pages)
        if not is_document and (
            seconds := TinyTag.get(file_obj=_opened(data), tags=False).duration
        ):
            rate = PER_SECOND_OF_VIDEO if is_video else PER_SECOND_OF_SOUND
            return PER_IMAGE + int(seconds * rate)
    size = len(data) if isinstance(data, bytes) else len(data) * 3 // 4
    # At worst, a token is a byte of a document, 20 bytes of speech, or about 100 of video.
    return PER_IMAGE + size // (1 if is_document else 100 if is_video else 20)


def _opened(data: bytes | str) -> io.BytesIO:
    """Google's client writes base64 with the alphabet for URLs. This reads both alphabets."""
    if isinstance(data, str):
        data = base64.b64decode(data.replace("-", "+").replace("_", "/"))
    return io.BytesIO(data)


def weigh(value: object, model: str = "") -> int:
    """The tokens in any JSON value. A file counts by what it shows, not by its encoding."""
    texts: list[str] = []
    files = _collect(value, texts, model)
    return files + estimate_tokens(" ".join(texts)) + len(texts)


def _collect(value: object, texts: list[str], model: str) -> int:
    """Add the value's text to `texts`, and return the tokens of all else in it."""
    match value:
        case str() if value.startswith("data:") and ";base64," in value[:200]:
            kind, _, data = value.removeprefix("data:").partition(";base64,")
            return file_tokens(kind, data, model)
        case list():
            return sum(_collect(item, texts, model) for item in value)
        case {"type": "image" | "image_url" | "input_image"}:
            return file_tokens("image/", None, model)
        case {"type": "url", "url": _}:
            return PER_LINKED_FILE
        case {"type": "redacted_thinking", "data": str(data)}:
            return len(data) // 3
        case {"data": str(data), **about} if about.get("type") != "text" and _media_type(about):
            return file_tokens(_media_type(about), data, model)
        case {"file_data": str(data)} if not data.startswith("data:"):
            return file_tokens("application/pdf", data)
        case dict():
            return sum(_field(name, inner, value, texts, model) for name, inner in value.items())
    texts.append(str(value))
    return 0


def _field(name: str, value: object, fields: dict[str, Any], texts: list[str], model: str) -> int:
    if isinstance(value, str) and name in _SEALED:  # the model's reasoning, encrypted
        return len(value) // 3
    if isinstance(value, str) and name in _LINKS:
        return file_tokens(_media_type(fields), None)
    texts.append(name)
    return _collect(value, texts, model)


def _media_type(fields: dict[Any, Any]) -> str:
    return str(next(filter(None, map(fields.get, _MEDIA_TYPES)), ""))
