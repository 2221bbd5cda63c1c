"""Numbers as people type them. A form that could mean two things is refused."""

import re
from collections.abc import Callable
from decimal import Decimal

from typer import BadParameter

NONE = float("inf")
"""What `none` parses to: remove the limit."""

_SCALES = {"": 1, "k": 10**3, "thousand": 10**3, "m": 10**6, "million": 10**6, "b": 10**9}
_SECONDS = {
    spelling: seconds
    for seconds, names in {
        1: "s sec second",
        60: "m min minute",
        3600: "h hr hour",
        86400: "d day",
    }.items()
    for name in names.split()
    for spelling in (name, name + "s" if len(name) > 1 else name)
}


class More(float):
    """What `+1usd` parses to: add this to the limit."""


def or_more(parse: Callable[[str], float]) -> Callable[[str], float]:
    """A parser for a limit, which also takes an amount with a plus in front."""

    def limit(text: str) -> float:
        amount = text.strip().removeprefix("+")
        return parse(text) if amount == text.strip() or _removes(amount) else More(parse(amount))

    return limit


def _removes(text: str) -> bool:
    return text.strip().lower() in ("none", "unlimited")


def _number(digits: str, typed: str, example: str) -> Decimal:
    if re.fullmatch(r"[1-9]\d{0,2}([,_ '\u00a0\u202f])\d{3}(\1\d{3})*(\.\d+)?", digits):
        return Decimal(re.sub(r"[^\d.]", "", digits))
    if re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+|\d[\d.]*,[\d,]+", digits):
        raise BadParameter(
            f"{typed!r} could be read in two ways. Use a point only for decimals, as in {example}."
        )
    if not re.fullmatch(r"(\d+\.?\d*|\.\d+)(e\d{1,2})?", digits):
        raise BadParameter(f"{typed!r} is not understood. Write it as {example}.")
    return Decimal(digits)


def tokens(text: str) -> float:
    if _removes(text):
        return NONE
    found = re.fullmatch(r"(.*?)\s*(k|thousand|m|million|b|)\s*(?:tokens?)?", text.strip().lower())
    example = "200k, 200,000 or 1.5M"
    value = _number(found[1], text, example) * _SCALES[found[2]] if found else Decimal(0)
    if value <= 0 or value % 1:
        raise BadParameter(f"{text!r} is not a whole number above zero, such as {example}.")
    return int(value)


def dollars(text: str) -> float:
    if _removes(text):
        return NONE
    digits = re.sub(r"^(?:us)?\$|^usd|(?:usd|\$|dollars?)$", "", text.strip().lower()).strip()
    if not (value := _number(digits, text, "5usd or 2.50, in US dollars")):
        raise BadParameter("A cost budget must be above zero. To remove it, use none.")
    return float(value)


def seconds(text: str) -> float:
    if _removes(text):
        return NONE
    cleaned, example = text.strip().lower(), "45s, 90m, 2h or 1h30m"
    if cleaned == "0":
        return 0
    parts = re.findall(r"([\d.,]+)\s*([a-z]+)\s*", cleaned)
    whole = re.fullmatch(r"(?:[\d.,]+\s*[a-z]+\s*)+", cleaned)
    if not whole or any(unit not in _SECONDS for _, unit in parts):
        raise BadParameter(f"{text!r} needs a unit that is understood, as in {example}.")
    return float(sum(_number(digits, text, example) * _SECONDS[unit] for digits, unit in parts))


def timeout(text: str) -> float:
    if not 0 < (value := seconds(text)) < NONE:
        raise BadParameter("It must be a time above zero, such as 30m.")
    return value


def window(text: str) -> int:
    if not 1000 <= (value := tokens(text)) < NONE:
        raise BadParameter("It is in tokens, and at least 1,000, as in 16k.")
    return int(value)
