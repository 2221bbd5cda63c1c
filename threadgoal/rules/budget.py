"""Sizing and pricing a model request before it is sent."""

import string
from dataclasses import dataclass

PER_PIECE = 12  # roles and separators
PER_TOOLSET = 350  # providers add their own text on how to call tools
PER_IMAGE = 5000
PER_PAGE = 4500  # a PDF's page is read both as text and as an image
PER_LINKED_FILE = 20 * PER_PAGE
"""A guess for a file that the provider fetches or holds, so that its size is unknown here."""
_SHAPE = bytes(
    ord("a") if chr(byte) in string.ascii_lowercase else byte if byte == 32 else ord("#")
    for byte in range(256)
)


def estimate_tokens(text: str) -> int:
    """A count for `text` that errs high without knowing the model.

    Tokenizers compress lower-case words well, but not a run of letters that is too long for a
    word, such as a DNA sequence. Any other byte may cost a whole token.
    """
    shape = b"#" + text.encode(errors="replace").translate(_SHAPE)
    after_space = shape.count(b" a")
    words, spaces = after_space + shape.count(b"#a"), shape.count(b" ") - after_space
    letters = words + (shape.count(b"a") - words) // 6 + 12 * shape.count(b"a" * 24)
    return shape.count(b"#") + spaces + letters


@dataclass(frozen=True)
class Price:
    """US dollars for a million tokens."""

    input: float
    output: float

    def of(self, input_tokens: int, output_tokens: int) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6
