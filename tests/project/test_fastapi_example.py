"""The API, its workers and its page, each in a process of its own, with a scripted model."""

import json
import shutil
import sys
from contextlib import asynccontextmanager, suppress

import pytest

from tests.project.test_examples import EXAMPLES, goals  # noqa: F401
from tests.support.agents import DONE
from tests.support.harness import PROGRAMS, REPO, free_port, run, started, until
from tests.support.model_server import Say, call
from tests.workflows.test_web_ui import HOSTILE, expect, page, shot  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.timeout(240), pytest.mark.usefixtures("goals")]
SHOWN = {"stdout": None, "stderr": None}


def worker(model):
    script = EXAMPLES / "fastapi_worker.py"
    return started(sys.executable, script, "openai-chat:scripted", env=model.env, **SHOWN)


def customer(port, key):
    import httpx

    headers = {"Authorization": f"Bearer {key}"}
    url = f"http://127.0.0.1:{port}"
    return httpx.AsyncClient(base_url=url, headers=headers, timeout=60, trust_env=False)


async def tokens_of(customer):
    return sum(row["tokens"] for row in (await customer.get("/usage")).json())


@asynccontextmanager
async def api(port):
    import httpx

    async def answers():
        with suppress(httpx.ConnectError):
            return await stranger.get("/usage")

    command = (sys.executable, "-m", "uvicorn", "examples.fastapi_app:app", "--port", port)
    env = {"API_KEYS": json.dumps({"key-1": "acme", "key-2": "acme2"})}
    async with started(*command, env=env, cwd=REPO, **SHOWN), customer(port, "key-3") as stranger:
        assert (await until(answers, 90)).status_code == 401
        yield f"http://127.0.0.1:{port}"


async def test_the_page_follows_a_goal_through_a_reload_and_a_killed_worker_and_api(page, scripted):  # noqa: F811
    model = scripted(
        Say("I will look. ", [("todo", {"todos": ["Refund it"]})]),
        Say("Half a thought", stalls=60),
        Say(HOSTILE, [("goal_blocked", {"reason": "Which order?"})]),
        "I have asked.",
        call("refund", order="A-1"),
        Say(
            calls=[
                ("todo", {"todos": [{"content": "Refund it", "status": "done"}]}),
                ("goal_complete", {"evidence": "All done.", "result": {"refunded": "<b>A-1</b>"}}),
            ]
        ),
        "It is refunded.",
    )
    port, said = free_port(), page.locator("#log .assistant")
    async with api(port) as url, worker(model) as first:
        await page.goto(url)
        async with page.expect_navigation():
            await page.get_by_placeholder("API key").fill("key-1")
            await page.keyboard.press("Enter")
        await page.get_by_placeholder("What should be done?").fill("Refund an order")
        await page.get_by_role("button", name="Set goal").click()
        await said.first.wait_for(timeout=90_000)
        for _ in range(2):
            await expect(said).to_have_text(["I will look. ", "Half a thought"])
            await expect(page.locator("#todos")).to_have_text("☐ Refund it")
            await page.reload()
        await expect(said).to_have_count(2)
        first.kill()

    # The page reconnects by itself, to a new API and in the middle of that message.
    async with api(port), worker(model):
        await page.locator("#question", has_text="Which order?").wait_for(timeout=90_000)
        await expect(said).to_have_text(["I will look. ", HOSTILE, "I have asked."])
        await page.get_by_placeholder("Your answer").fill("A-1")
        await page.get_by_role("button", name="Send").click()
        await expect(page.locator("#approvals")).to_contain_text('refund {"order":"A-1"}')
        await shot(page, "approval")
        await page.get_by_role("button", name="Allow").click()
        for _ in range(2):
            await expect(page.locator("#outcome")).to_have_text("All done.")
            await expect(page.locator("#result")).to_contain_text('"refunded": "<b>A-1</b>"')
            await expect(page.locator("#todos")).to_have_text("☑ Refund it")
            await expect(said).to_have_text(
                ["I will look. ", HOSTILE, "I have asked.", "It is refunded."]
            )
            await expect(page.locator("#log .user")).to_have_text(["A-1"])
            await page.reload()
        assert not await page.locator("#log b, #log img").count()
    assert "Refunded A-1." in model.requests[-2].tail


@pytest.fixture
async def ag_ui_client():
    (folder := PROGRAMS / "ag-ui").mkdir(exist_ok=True)
    quiet = ("--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier")
    installed = await run("npm", "install", "--prefix", folder, "@ag-ui/client@1", *quiet)
    assert installed.code == 0, installed.err
    return shutil.copy(REPO / "tests/support/ag_ui_client.mjs", folder)


async def test_the_real_ag_ui_client_follows_a_goal_and_no_other_customer_can(
    goals,  # noqa: F811
    scripted,
    ag_ui_client,
):
    model = scripted(
        Say("Let me see", [("list_orders", {})], pings=20),
        call("refund", order="A-1"),
        DONE,
        "Refunded.",
    )
    port = free_port()

    async def one_run(until=""):
        client.stdin.write(f"{until}\n".encode())
        return json.loads(await client.stdout.readline())

    async with (
        api(port) as url,
        worker(model),
        customer(port, "key-1") as acme,
        customer(port, "key-2") as other,
        started("node", ag_ui_client, f"{url}/threads/job/events", "key-1", stderr=None) as client,
    ):
        earlier = await tokens_of(acme)  # the ledger outlives the threads of other tests
        assert (await acme.put("/threads/job/goal", json={"objective": " "})).status_code == 422
        await acme.put("/threads/job/goal", json={"objective": "Refund A-1"})
        assert (await one_run("see"))["state"]["phase"] == "working"
        waiting = await one_run()
        [asked] = waiting["state"]["approvals"]
        assert (waiting["error"], waiting["state"]["phase"]) == (None, "approval")

        approval, cursor = f"/threads/job/approvals/{asked['id']}", waiting["state"]["cursor"]
        for response in (
            await other.post(approval, json={"allow": True}),
            await other.post("/threads/job/messages", json={"message": "Hello"}),
            await other.get("/threads/job/events", headers={"Last-Event-ID": cursor}),
            await other.get("/threads/..%2Facme%2Fjob/events"),
        ):
            assert response.status_code == 404
        assert (await other.get("/usage")).json() == (await other.delete("/threads")).json() == []
        assert (await acme.get("/threads/job/events?after=x")).status_code == 422
        assert (await acme.post("/threads/job/events", json={})).status_code == 422

        await acme.post(approval, json={"allow": True})
        done = await one_run()
        assert await one_run() == done
        assert (await acme.delete("/threads")).json() == ["acme/job"]
        assert await tokens_of(acme) - earlier == model.bill
        assert (await acme.get("/threads/job/events")).status_code == 404
    assert (done["error"], done["state"]["outcome"]) == (
        None,
        {"evidence": "All done.", "result": None},
    )
    told = [message["content"] for message in done["messages"] if message.get("content")]
    assert told[:3] == ["Let me see", '{"A-1":"paid"}', "Refunded A-1."] and told[-1] == "Refunded."
    calls = [made for message in done["messages"] for made in message.get("toolCalls", [])]
    answered = [message["toolCallId"] for message in done["messages"] if message["role"] == "tool"]
    assert [made["id"] for made in calls] == answered and len(calls) == 3
