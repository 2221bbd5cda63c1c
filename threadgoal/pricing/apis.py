"""The APIs whose requests can be priced."""

from .anthropic import Messages
from .gemini import Gemini
from .openai import Chat, Compact, Responses
from .prompt import Prompt

APIS: tuple[type[Prompt], ...] = (Messages, Chat, Responses, Compact, Gemini)


def find(path: str) -> tuple[type[Prompt], str] | None:
    """The API that has this path after its base URL, and the model if the path names it."""
    for api in APIS:
        if found := api.path.fullmatch(path):
            return api, found.groupdict().get("model") or ""
    return None
