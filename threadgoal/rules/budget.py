"""Sizing and pricing a model request before it is sent."""

import string
from dataclasses import dataclass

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
    fee: float = 0
    """US dollars for a request of any size, as for the searches that it may run."""

    def of(self, input_tokens: int, output_tokens: int) -> float:
        return (input_tokens * self.input + output_tokens * self.output) / 1e6 + self.fee
