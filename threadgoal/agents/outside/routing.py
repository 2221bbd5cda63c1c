"""The variables that lead a coding agent to the gateway, where the usual ones do not."""

import json
import os

from ...gateway import Gateway, providers


def variables(gateway: Gateway) -> dict[str, str]:
    env = gateway.env
    if providers.OPENAI.key:
        env |= _codex(gateway)
    if providers.GEMINI.key:
        env |= _opencode(gateway)
    return env


def _codex(gateway: Gateway) -> dict[str, str]:
    """Codex ignores OPENAI_BASE_URL. Its ACP adapter signs in with this, unless it is signed in."""
    address = {
        "baseUrl": gateway.openai_url,
        "headers": {"Authorization": f"Bearer {gateway.token}"},
    }
    sign_in = {"methodId": "gateway", "_meta": {"gateway": address}}
    return {"DEFAULT_AUTH_REQUEST": json.dumps(sign_in)}


def _opencode(gateway: Gateway) -> dict[str, str]:
    """OpenCode has no variable for Gemini's address, so that is added to its inline settings."""
    name = "OPENCODE_CONFIG_CONTENT"
    try:
        settings = json.loads(os.environ.get(name) or "{}")
        google = settings.setdefault("provider", {}).setdefault("google", {})
        if "baseURL" not in (options := google.setdefault("options", {})):
            options |= {"baseURL": f"{gateway.gemini_url}/v1beta", "apiKey": gateway.token}
    except ValueError, AttributeError:  # what is not plain JSON is left for OpenCode to read
        return {}
    return {name: json.dumps(settings)}
