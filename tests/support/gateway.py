"""A request in each format that the gateway serves, and an agent that sends them."""

from dataclasses import dataclass

import httpx2
import pytest

from tests.support.coding_models import AnyFormatServer
from tests.support.model_server import in_order
from threadgoal import TurnResult


@dataclass
class Api:
    name: str
    model: str
    provider: str

    def request(self, texts, stream=False, **more):
        """The path and body for a conversation that is these messages from the user."""
        messages = [{"role": "user", "content": text} for text in texts]
        body = {"model": self.model, "stream": stream}
        match self.name:
            case "messages":
                body |= {"messages": messages, "max_tokens": 64_000}
                return "/anthropic/v1/messages?beta=true", body | more
            case "chat":
                return "/openai/v1/chat/completions", body | {"messages": messages} | more
            case "responses":
                return "/openai/v1/responses", body | {"input": messages} | more
        method = "streamGenerateContent?alt=sse" if stream else "generateContent"
        contents = [{"role": "user", "parts": [{"text": text}]} for text in texts]
        return f"/gemini/v1beta/models/{self.model}:{method}", {"contents": contents} | more

    async def ask(self, http, *texts, **options):
        path, body = self.request(texts or ["Hello."], **options)
        return await http.post(path, json=body)


MESSAGES = Api("messages", "claude-sonnet-4-6", "anthropic")
CHAT = Api("chat", "gpt-5", "openai")
RESPONSES = Api("responses", "gpt-5", "openai")
GEMINI = Api("gemini", "gemini-2.5-pro", "google")
APIS = [MESSAGES, CHAT, RESPONSES, GEMINI]


def client_for(gateway):
    key = {"authorization": f"Bearer {gateway.token}"}
    return httpx2.AsyncClient(base_url=gateway.url, headers=key, timeout=60, trust_env=False)


def agent_that(work):
    """An agent that awaits `work(http)`, with a client for its turn's gateway."""

    async def agent(turn):
        async with turn.gateway() as gateway, client_for(gateway) as http:
            await work(http)
        return TurnResult(reply="Done.")

    return agent


@pytest.fixture
def provider(monkeypatch):
    """`provider(step, ...)` scripts the server that is every provider for the test's worker."""
    with AnyFormatServer(in_order("Hello.")) as model:
        for name, value in model.env.items():
            monkeypatch.setenv(name, value)

        def play(*steps):
            model.script = in_order(*steps)
            return model

        yield play
