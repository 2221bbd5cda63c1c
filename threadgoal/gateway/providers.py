"""The model providers, and how the worker's environment names their keys and addresses."""

import os
import re
from dataclasses import dataclass

_NAME = r"\w[\w.-]*"
_HEADER_ENDS = re.compile(r"\n|,(?=\s*[\w-]+:(?!//))")  # Gemini CLI has commas between them


@dataclass(frozen=True)
class Provider:
    """A provider whose API the gateway serves."""

    name: str
    prices: str
    """Its id in `genai-prices`."""
    key_variables: tuple[str, ...]
    """The usual one comes first."""
    key_header: str
    url_variable: str
    usual_url: str
    headers_variable: str
    """The provider's clients add its lines to each request. They often hold a key."""
    free: re.Pattern[str]
    """The calls that cost nothing, as a method and a path."""
    base_path: str
    """What follows the gateway's address in the base URL that a client is given."""

    @property
    def key_variable(self) -> str | None:
        return next((name for name in self.key_variables if os.environ.get(name, "").strip()), None)

    @property
    def key(self) -> str:
        return os.environ[name].strip() if (name := self.key_variable) else ""

    @property
    def url(self) -> str:
        return (os.environ.get(self.url_variable) or self.usual_url).rstrip("/")

    def credentials(self) -> dict[str, str]:
        """The headers that the gateway adds to each request, in the agent's place."""
        lines = _HEADER_ENDS.split(os.environ.get(self.headers_variable, ""))
        pairs = (line.split(":", 1) for line in lines if ":" in line)
        custom = {name.strip().lower(): value.strip() for name, value in pairs}
        if self.key_header == "authorization" or self.key_variable == "ANTHROPIC_AUTH_TOKEN":
            return {"authorization": f"Bearer {self.key}"} | custom
        return {self.key_header: self.key} | custom

    def url_for(self, path: str) -> str:
        """Clients disagree on whether a base URL ends in the API's version, so either will do."""
        if self is ANTHROPIC:
            return f"{self.url.removesuffix('/v1')}/v1/{path.removeprefix('v1/')}"
        return f"{self.url}/{path}"


ANTHROPIC = Provider(
    name="Anthropic",
    prices="anthropic",
    key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    key_header="x-api-key",
    url_variable="ANTHROPIC_BASE_URL",
    usual_url="https://api.anthropic.com",
    headers_variable="ANTHROPIC_CUSTOM_HEADERS",
    free=re.compile(rf"GET (v1/)?models(/{_NAME})?|POST (v1/)?messages/count_tokens"),
    base_path="/anthropic",
)
OPENAI = Provider(
    name="OpenAI",
    prices="openai",
    key_variables=("OPENAI_API_KEY", "CODEX_API_KEY"),
    key_header="authorization",
    url_variable="OPENAI_BASE_URL",
    usual_url="https://api.openai.com/v1",
    headers_variable="OPENAI_CUSTOM_HEADERS",
    free=re.compile(
        rf"GET models(/{_NAME})?|POST (responses/input_tokens|moderations|conversations)"
        rf"|(GET|POST|DELETE) conversations/{_NAME}(/items(/{_NAME})?)?"
        rf"|(GET|DELETE) responses/{_NAME}(/input_items)?|POST responses/{_NAME}/cancel"
    ),
    base_path="/openai/v1",
)
GEMINI = Provider(
    name="Gemini",
    prices="google",
    key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"),
    key_header="x-goog-api-key",
    url_variable="GOOGLE_GEMINI_BASE_URL",
    usual_url="https://generativelanguage.googleapis.com",
    headers_variable="GEMINI_CLI_CUSTOM_HEADERS",
    free=re.compile(rf"GET v1\w*/models(/{_NAME})?|POST v1\w*/models/{_NAME}:countTokens"),
    base_path="/gemini",
)
PROVIDERS = (ANTHROPIC, OPENAI, GEMINI)


def configured() -> list[Provider]:
    """The providers whose key the worker has."""
    return [provider for provider in PROVIDERS if provider.key]
