"""Telling why an outside agent failed: a usage limit, an outage, a bad key, or refused content.

Only a run that failed is read, and of that only the error that it ended on. The error must begin
with a known wording, so a test log or a reply that mentions one is never taken for one.
"""

import json
import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from dateutil import parser

from ...errors import GoalError, Permanent, Transient, Unusable, UsageLimit
from ...provider_errors import FINAL, blames_content, is_passing, taken_out
from ...rules.text import headline

QUOTA_EXCEEDED, OVERLOADED = -32003, -32004
JUST_PASSED = timedelta(hours=1)
"""An agent may still name a reset for a while after it. That does not mean tomorrow's."""

_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")
_LABELS = (
    r"\W*(?:(?:(?:API |Internal |stream )?error|An unexpected critical error occurred"
    r"|(?!Assertion)[\w.]+(?:Error|Exception)): +\W*)*"
)
_LIMIT_WORDINGS = (
    r"You['’]ve (?:hit|reached) your [\w .'’-]{0,40}limit",  # Claude Code and Codex
    r"You['’]re out of (?:extra usage|usage credits)",  # Claude Code
    r"Claude (?:AI |Max )?usage limit reached",
    r"(?:\d+-hour|(?:Opus |Sonnet )?weekly|session) limit reached",
    r"You have exhausted your (?:capacity|daily quota)",  # Gemini CLI
    r"(?:[\w-]+ |The )?usage limit (?:has been )?reached",  # OpenCode
    r"Free usage exceeded",
)
_PASSING_WORDINGS = (
    r"Rate[ _]limit (?:reached|exceeded)|Too Many Requests",
    r"This request would exceed .{0,40}rate limit|Resource (?:has been )?exhausted",
    r"(?:Repeated 529 |(?:The |Our )?(?:API|model|provider|servers?) (?:is|are) (?:currently )?)?"
    r"Overloaded|Selected model is at capacity|.{0,30}currently experiencing high demand",
    r"Service Unavailable|Internal Server Error|Bad Gateway|Gateway Time-?out",
    r"Connection (?:error|reset|closed)|Request timed out|(?:Unable to|Cannot) connect to API",
    r"stream disconnected before completion|error sending request|fetch failed|socket hang up",
    r"(?:connect |read |getaddrinfo )?(?:ECONNRESET|ECONNREFUSED|ETIMEDOUT|ENOTFOUND|EAI_AGAIN)",
    r"curl: \((?:6|7|28|52|56)\)",
)
_FINAL_WORDINGS = (
    r"(?:Invalid|Incorrect) API key|API key not valid|Not logged in|Credit balance is too low",
    r"There['’]s an issue with the selected model|Model not found",
)
# An HTTP status, as the coding agents, the providers' clients and curl word it.
_STATUS = re.compile(
    rf"{_LABELS}(?:(?:Request rejected|API Error) \(|exceeded retry limit, last status: "
    r"|HTTP (?:Error )?|unexpected status |Error code: |(?:Server|Client) error '"
    r"|curl: \(22\) [\w ]+: |status(?:_code)?: )?([45]\d\d)"
    r"(?=\)| *$| *[{:-]|, model| status code| (?:Too Many|Overloaded|Service|Internal|Bad|Gateway"
    r"|Server|Unauthorized|Forbidden|Not Found|Payload))",
    re.I,
)
_OWN_REFUSAL = re.compile(r"""["' ]threadgoal: (.{1,500}?\.)(?:["',]|$)""")
_LAST_STATUS = re.compile(r".*\(Status: (\d{3})\)$")
_FINAL = re.compile(f"{_LABELS}(?:{'|'.join(_FINAL_WORDINGS)})", re.I)
_PASSING_KINDS = re.compile(  # those of Claude Code's adapter, and of Codex's
    r"rate_limit|overloaded|server_error|internalServerError|ConnectionFailed|StreamDisconnected",
    re.I,
)
_LIMIT = re.compile(f"{_LABELS}(?:{'|'.join(_LIMIT_WORDINGS)})", re.I)
_PASSING = re.compile(f"{_LABELS}(?:{'|'.join(_PASSING_WORDINGS)})", re.I)
# What may follow the error: Claude Code's advice, and Codex's count of tokens.
_TRAILER = re.compile(r"\s*(?:/[a-z-]+ to .*|tokens used.*|[\d,.]*)\s*")

_SPAN = re.compile(r"(\d+(?:\.\d+)?) ?(ms|[dhms])[a-z]*", re.I)
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_RESET = r"(?:resets?|try again) "
_AFTER = re.compile(rf"{_RESET}(?:in|after) ((?:{_SPAN.pattern}(?:,? |,? and )?)+)", re.I)
_AT = re.compile(
    rf"{_RESET}(?:at |on )?(?P<day>[\w ,]*?)(?P<time>\d\d?(?::\d\d)?\s?[ap]m|\d\d?:\d\d)"
    r"(?: \((?P<zone>[\w/+-]+)\)| (?P<utc>UTC))?",
    re.I,
)
_EPOCH = re.compile(r"limit reached\|(\d{10})\b")


def in_output(output: str) -> GoalError | None:
    """The known error that a failed command ended on, in plain text or as JSON."""
    lines = _COLOUR.sub("", output).splitlines()
    while lines and _TRAILER.fullmatch(lines[-1]):
        lines.pop()
    if not lines:
        return None
    match _last_json(lines):
        case {"is_error": True, "result": str(said), **rest}:  # Claude Code
            status = rest.get("api_error_status")
        case {"error": {"data": {"message": str(said), **rest}}}:  # OpenCode
            status = rest.get("statusCode")
        case {"error": {"message": str(said), **rest}}:  # Codex and Gemini CLI
            status = rest.get("code")
        case _:
            said, status = lines[-1].strip(), None
    return _in_words(said) or _by_status(status, said)


def in_error(code: int, said: str, data: object) -> GoalError | None:
    """What an ACP error stands for. Its code and data count for more than its words."""
    fields = data if isinstance(data, dict) else {}
    said = str(fields.get("message") or fields.get("details") or said)
    # Gemini CLI gives 429 for a daily quota too, and has waited out short limits by itself.
    if code in (QUOTA_EXCEEDED, 429) or fields.get("codexErrorInfo") == "usageLimitExceeded":
        with suppress(KeyError, TypeError, ValueError):
            return _reached(said, datetime.fromisoformat(fields["resetsAt"]))
        return _reached(said)
    kind = str(fields.get("errorKind") or fields.get("codexErrorInfo"))
    passing = code == OVERLOADED or _PASSING_KINDS.search(kind)
    # OpenCode passes on a provider's error as JSON, if it does not know the shape.
    found = _in_words(said) or in_output(said.removeprefix("Internal error: "))
    # Gemini CLI gives the provider's status as the code, and 500 for any error of its own.
    return found or (_passing(said) if passing else _by_status(code != 500 and code, said))


def reset(said: str, now: datetime) -> datetime | None:
    """When the words say that the limit resets. With no zone, they mean this machine's."""
    with suppress(ValueError, KeyError, OverflowError, OSError):  # no such date or zone
        if found := _EPOCH.search(said):
            return datetime.fromtimestamp(int(found[1]), UTC)
        if found := _AFTER.search(said):
            spans = _SPAN.findall(found[1].lower())
            return now + timedelta(seconds=sum(float(n) * _SECONDS[unit] for n, unit in spans))
        if found := _AT.search(said):
            zone = ZoneInfo(name) if (name := found["zone"] or found["utc"]) else None
            return _next(found["day"], found["time"], zone, now)
    return None


def _next(day: str, time: str, zone: ZoneInfo | None, now: datetime) -> datetime:
    """The words leave out the year, or the whole date, so take the first that is still to come."""
    start = (now - JUST_PASSED).astimezone(zone).replace(minute=0, second=0, microsecond=0)
    dated = any(map(str.isdigit, day))
    for later in (0, 1):
        default = start.replace(tzinfo=None) + timedelta(days=later * (183 if dated else 1))
        at = parser.parse(f"{day} {time}", default=default).replace(tzinfo=zone).astimezone(UTC)
        if at > now - JUST_PASSED:
            break
    return at


def _in_words(said: str) -> GoalError | None:
    said = headline(said, 1000)
    if _LIMIT.match(said):
        return _reached(said)
    if _PASSING.match(said):
        return _passing(said)
    if _FINAL.match(said):
        return _final(said)
    found = _STATUS.match(said) or _LAST_STATUS.match(said)
    return _by_status(int(found[1]), said) if found else None


def _by_status(status: object, said: str) -> GoalError | None:
    if not isinstance(status, int) or not 400 <= status < 600:
        return None
    if is_passing(status, said):
        return _passing(said)
    if blames_content(status, said):
        return Unusable(taken_out(said))
    return _final(said) if status in FINAL else None


def _last_json(lines: list[str]) -> object:
    start = next((n for n in reversed(range(len(lines))) if lines[n].startswith("{")), 0)
    with suppress(ValueError, RecursionError):
        return json.loads("\n".join(lines[start:]))
    return None


def _reached(said: str, at: datetime | None = None) -> UsageLimit:
    said, now = headline(said, 500), datetime.now(UTC)
    at = at or reset(said, now)
    wait = math.ceil(at.timestamp() - now.timestamp()) if at else 0
    message = f"The agent's usage limit is reached. It said: {said}"
    return UsageLimit(message, retry_after=wait if wait > 0 else None)


def _passing(said: str) -> Transient:
    return Transient(
        f"The agent's provider is busy or out of reach. It said: {headline(said, 500)}"
    )


def _final(said: str) -> Permanent:
    if own := _OWN_REFUSAL.search(said):
        return Permanent(f"threadgoal's gateway refused the agent's request: {own[1]}")
    return Permanent(f"The agent's provider turned it away. It said: {headline(said, 500)}")
