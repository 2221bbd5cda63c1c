"""Requests and replies in all four APIs, with the provider's bill beside each.

The shapes are those of the providers' SDKs. The prices are written out here from the providers'
price lists, in US dollars for a million tokens, so that no bill comes from the code under test.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from pydantic_ai.native_tools import AdvisorTool, FileSearchTool, WebSearchTool

from tests.support.gateway import CHAT, GEMINI, MESSAGES, RESPONSES, Api


@dataclass
class Work:
    """What the scripted provider did for one request, within the limits that the request set."""

    read: int
    written: int
    second: int
    """The output of a fallback or an advisor."""
    uses: int
    """How often it ran a tool of its own."""


@dataclass
class Row:
    name: str
    api: Api
    model: str
    reply: Callable[[Work], dict]
    """The answer's usage, and any other fields that bear on the bill."""
    dollars: Callable[[Work], float]
    tokens: Callable[[Work], int] = lambda n: n.read + n.written
    body: dict = field(default_factory=dict)
    """What an agent adds to its request."""
    settings: dict | None = None
    """The same for a Pydantic AI agent. Left out, it is `body` as `extra_body`."""
    tools: list = field(default_factory=list)
    seller: str = ""
    """The company that serves the API, if it is not the API's owner."""
    guessed: bool = False
    """The list lacks a price, so the charge is an estimate that is no lower than the bill."""


def at(n, input_price, output_price):
    return (n.read * input_price + n.written * output_price) / 1e6


def claude(read, written, **more):
    return {"input_tokens": read, "output_tokens": written, **more}


def step(kind, model, read, written):
    uncached = {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    return claude(read, written, type=kind, model=model, **uncached)


def chat(n, **more):
    counts = {"prompt_tokens": n.read, "completion_tokens": n.written}
    return {"usage": {**counts, "total_tokens": n.read + n.written, **more}}


def responses(n, **read):
    return {
        "usage": {
            **claude(n.read, n.written, total_tokens=n.read + n.written),
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0, **read},
            "output_tokens_details": {"reasoning_tokens": n.written - 2},
        }
    }


def gemini(n, **more):
    counts = {"promptTokenCount": n.read, "candidatesTokenCount": 2}
    counts |= {"thoughtsTokenCount": n.written - 2, "totalTokenCount": n.read + n.written}
    return {"usageMetadata": counts | more}


def searches(n):
    search = {"type": "web_search_call", "status": "completed"}
    done = [{"type": "search", "query": f"heron {use}"} for use in range(n.uses)]
    done += [{"type": "open_page", "url": "https://example.com"}] * bool(n.uses)
    return [{**search, "id": f"ws_{use}", "action": action} for use, action in enumerate(done)]


def grounded(n):
    source = {"web": {"uri": "https://example.com", "title": "Herons"}}
    queries = ["grey heron", "heron nests", "grey heron"]
    return gemini(n) | {"grounding": {"webSearchQueries": queries, "groundingChunks": [source]}}


def in_the_choice(n):
    said = {"message": {"role": "assistant", "content": "Hi."}, "delta": {}}
    return {"choices": [{"index": 0, "finish_reason": "stop", **said, **chat(n)}]}


def declined(n):
    steps = [
        step("message", "claude-fable-5", n.read, n.written),
        step("fallback_message", "claude-opus-4-8", n.read, n.second),
    ]
    return {"model": "claude-opus-4-8", "usage": claude(n.read, n.second, iterations=steps)}


def advised(n):
    own = step("message", "claude-haiku-4-5", n.read, n.written)
    steps = [own, *[step("advisor_message", "claude-opus-5", n.read, n.second), own] * n.uses]
    return {"usage": claude((n.uses + 1) * n.read, (n.uses + 1) * n.written, iterations=steps)}


SONNET, HOUR = "claude-sonnet-4-6", {"type": "ephemeral", "ttl": "1h"}
ROWS = [
    Row(
        "cache reads and writes",
        MESSAGES,
        SONNET,
        lambda n: {
            "usage": claude(
                n.read - 3000,
                n.written,
                cache_read_input_tokens=1000,
                cache_creation_input_tokens=2000,
            )
        },
        lambda n: at(n, 3, 15) + (1000 * (0.3 - 3) + 2000 * (3.75 - 3)) / 1e6,
    ),
    Row(
        "the hour-long cache",
        MESSAGES,
        SONNET,
        lambda n: {
            "usage": claude(
                0,
                n.written,
                cache_creation_input_tokens=n.read,
                cache_creation={
                    "ephemeral_5m_input_tokens": 0,
                    "ephemeral_1h_input_tokens": n.read,
                },
            )
        },
        lambda n: at(n, 6, 15),
        body={"cache_control": HOUR},
        settings={"cache": "1h"},
    ),
    Row(
        "fast mode",
        MESSAGES,
        "claude-opus-5",
        lambda n: {"usage": claude(n.read, n.written, speed="fast")},
        lambda n: at(n, 10, 50),
        body={"speed": "fast"},
        settings={"anthropic_speed": "fast"},
    ),
    Row(
        "inference in the US",
        MESSAGES,
        SONNET,
        lambda n: {"usage": claude(n.read, n.written, inference_geo="us")},
        lambda n: at(n, 3.3, 16.5),
        body={"inference_geo": "us"},
        settings={"anthropic_inference_geo": "us"},
    ),
    Row(
        "web searches",
        MESSAGES,
        SONNET,
        lambda n: {
            "usage": claude(
                (n.uses + 1) * n.read + n.uses * 9000,
                (n.uses + 1) * n.written,
                server_tool_use={"web_search_requests": n.uses, "web_fetch_requests": 0},
            )
        },
        lambda n: (n.uses + 1) * at(n, 3, 15) + n.uses * (9000 * 3 / 1e6 + 0.01),
        lambda n: (n.uses + 1) * (n.read + n.written) + n.uses * 9000,
        body={"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
        settings={},
        tools=[WebSearchTool()],
    ),
    Row(
        "an advisor",
        MESSAGES,
        "claude-haiku-4-5",
        advised,
        lambda n: (n.uses + 1) * at(n, 1, 5) + n.uses * (n.read * 5 + n.second * 25) / 1e6,
        lambda n: (n.uses + 1) * (n.read + n.written) + n.uses * (n.read + n.second),
        body={"tools": [{"type": "advisor_20260301", "name": "advisor", "model": "claude-opus-5"}]},
        settings={},
        tools=[AdvisorTool(model="claude-opus-5")],
    ),
    Row(
        "a declined attempt",
        MESSAGES,
        "claude-fable-5",
        declined,
        lambda n: at(n, 10, 50) + (n.read * 5 + n.second * 25) / 1e6,
        lambda n: 2 * n.read + n.written + n.second,
        body={"fallbacks": [{"model": "claude-opus-4-8", "max_tokens": 100_000}]},
    ),
    Row(
        "a compaction",
        MESSAGES,
        SONNET,
        lambda n: {
            "usage": claude(
                500,
                n.written,
                iterations=[
                    step("compaction", None, n.read, n.written),
                    step("message", SONNET, 500, n.written),
                ],
            )
        },
        lambda n: at(n, 3, 30) + 500 * 3 / 1e6,
        lambda n: n.read + 2 * n.written + 500,
        body={
            "context_management": {
                "edits": [
                    {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 3000}}
                ]
            }
        },
    ),
    Row(
        "cached input",
        CHAT,
        "gpt-5",
        lambda n: chat(n, prompt_tokens_details={"cached_tokens": 2048}),
        lambda n: at(n, 1.25, 10) + 2048 * (0.125 - 1.25) / 1e6,
    ),
    Row(
        "the priority tier",
        CHAT,
        "gpt-5",
        lambda n: chat(n) | {"service_tier": "priority"},
        lambda n: at(n, 2.5, 20),
        body={"service_tier": "priority"},
        settings={"openai_service_tier": "priority"},
    ),
    Row(
        "a priority request that was served as usual",
        CHAT,
        "gpt-5",
        lambda n: chat(n) | {"service_tier": "default"},
        lambda n: at(n, 1.25, 10),
        body={"service_tier": "priority"},
        settings={"service_tier": "priority"},
    ),
    Row(
        "a search model",
        CHAT,
        "gpt-5-search-api",
        chat,
        lambda n: at(n, 1.25, 10) + 0.01,
        body={"web_search_options": {}},
        guessed=True,
    ),
    Row(
        "thinking that only the total shows",
        CHAT,
        "gpt-5",
        lambda n: chat(n, completion_tokens=2),
        lambda n: at(n, 1.25, 10),
    ),
    Row(
        "xAI's thinking, apart from the completion",
        CHAT,
        "grok-3",
        lambda n: chat(
            n,
            completion_tokens=2,
            completion_tokens_details={"reasoning_tokens": n.written - 2},
            total_tokens=n.read + 2,
        ),
        lambda n: at(n, 3, 15),
        seller="x-ai",
    ),
    Row(
        "a cost that OpenRouter states",
        CHAT,
        "openai/gpt-5",
        lambda n: chat(n, cost=at(n, 1.25, 10) + 0.004),
        lambda n: at(n, 1.25, 10) + 0.004,
        seller="openrouter",
    ),
    Row(
        "a stated cost of three times the listed price",
        CHAT,
        "gpt-4.1",
        lambda n: chat(n, cost=3 * at(n, 2, 8)),
        lambda n: 3 * at(n, 2, 8),
        body={"max_completion_tokens": 5000},
        settings={"max_tokens": 5000},
    ),
    Row(
        "an account whose default tier is priority",
        CHAT,
        "gpt-5",
        lambda n: chat(n) | {"service_tier": "priority"},
        lambda n: at(n, 2.5, 20),
    ),
    Row(
        "an account whose default tier is priority",
        RESPONSES,
        "gpt-6.2-sol",
        lambda n: responses(n) | {"service_tier": "priority"},
        lambda n: at(n, 4, 20),
    ),
    Row(
        "an account whose default region is the US",
        MESSAGES,
        "claude-opus-5",
        lambda n: {"usage": claude(n.read, n.written, inference_geo="us")},
        lambda n: at(n, 5.5, 27.5),
    ),
    Row(
        "usage in a field of Groq's own",
        CHAT,
        "gpt-5",
        lambda n: {"x_groq": chat(n)},
        lambda n: at(n, 1.25, 10),
    ),
    Row(
        "usage inside the choice",
        CHAT,
        "gpt-5",
        in_the_choice,
        lambda n: at(n, 1.25, 10),
    ),
    Row(
        "DeepSeek, which reads only max_tokens",
        CHAT,
        "deepseek-chat",
        chat,
        lambda n: at(n, 0.14, 0.28),
        body={"max_completion_tokens": 300_000},
        settings={"max_tokens": 300_000},
        seller="deepseek",
    ),
    Row("hidden reasoning", RESPONSES, "gpt-5", responses, lambda n: at(n, 1.25, 10)),
    Row(
        "the 12-hour cache",
        RESPONSES,
        "gpt-6.2-sol",
        lambda n: responses(
            n,
            cache_write_tokens=n.read,
            cache_write_tokens_details={"ttl_12h_tokens": n.read - 1000, "ttl_30m_tokens": 1000},
        ),
        lambda n: at(n, 4, 10) + 1000 * (2.5 - 4) / 1e6,
        body={"prompt_cache_options": {"ttl": "12h"}},
    ),
    Row(
        "the ultrafast tier, where the list has none",
        RESPONSES,
        "gpt-5",
        lambda n: responses(n) | {"service_tier": "ultrafast"},
        lambda n: 3 * at(n, 1.25, 10),
        body={"service_tier": "ultrafast"},
        guessed=True,
    ),
    Row(
        "web searches among the output",
        RESPONSES,
        "gpt-5",
        lambda n: responses(n) | {"output": searches(n)},
        lambda n: at(n, 1.25, 10) + n.uses * 0.01,
        body={"tools": [{"type": "web_search"}]},
        settings={},
        tools=[WebSearchTool()],
    ),
    Row(
        "web searches that the response counts",
        RESPONSES,
        "gpt-5",
        lambda n: responses(n) | {"tool_usage": {"web_search": {"num_requests": n.uses}}},
        lambda n: at(n, 1.25, 10) + n.uses * 0.01,
        body={"tools": [{"type": "web_search"}]},
        settings={},
        tools=[WebSearchTool()],
    ),
    Row(
        "file searches",
        RESPONSES,
        "gpt-5",
        lambda n: (
            responses(n)
            | {
                "output": [
                    {
                        "type": "file_search_call",
                        "id": f"fs_{use}",
                        "queries": [],
                        "status": "completed",
                    }
                    for use in range(n.uses)
                ]
            }
        ),
        lambda n: at(n, 1.25, 10) + n.uses * 0.0025,
        body={"tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]},
        settings={},
        tools=[FileSearchTool(file_store_ids=["vs_1"])],
    ),
    Row(
        "thoughts and cached content",
        GEMINI,
        "gemini-3.5-flash",
        lambda n: gemini(n, cachedContentTokenCount=2000),
        lambda n: at(n, 1.5, 9) + 2000 * (0.15 - 1.5) / 1e6,
    ),
    Row(
        "the priority tier",
        GEMINI,
        "gemini-3.5-flash",
        lambda n: gemini(n, serviceTier="priority"),
        lambda n: at(n, 2.7, 16.2),
        body={"serviceTier": "priority"},
        settings={"service_tier": "priority"},
    ),
    Row(
        "grounding by the query",
        GEMINI,
        "gemini-3.5-flash",
        grounded,
        lambda n: at(n, 1.5, 9) + 2 * 0.014,
        body={"tools": [{"google_search": {}}]},
        settings={},
        tools=[WebSearchTool()],
    ),
]
