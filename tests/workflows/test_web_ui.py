"""The real Temporal web UI, in headless Chromium. SCREENSHOTS=folder keeps pictures of it."""

import asyncio
import os
import re
import shlex
import shutil
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support.harness import cli, state_when
from tests.workspace.repositories import new_repository, write
from threadgoal import CheckResult, TurnResult

SCREENSHOTS = os.environ.get("SCREENSHOTS")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
HOSTILE = "![x](http://127.0.0.1:9/x.png) <b>bold</b> `` [link](http://127.0.0.1:9)"


async def agent(turn):
    """Scripted: claims too early, then works on the second todo until it is stopped."""
    todos = [{"content": "Bump the version", "status": "done"}]
    if turn.number == 1:
        await turn.call("todo", {"todos": todos})
        await turn.call("goal_complete", {"evidence": "It is bumped."})
    elif turn.number == 2:
        todos += [{"content": "Write the changelog", "status": "doing"}, HOSTILE]
        await turn.call("todo", {"todos": todos})
        await turn.call("goal_wait", {"seconds": 1, "reason": "the build"})
    else:
        await asyncio.Event().wait()
    return TurnResult(reply="Bumped the version.", tokens=1200)


@pytest.fixture
async def page():
    from playwright.async_api import async_playwright

    async with async_playwright() as playwright:
        chromium = shutil.which("chromium") or shutil.which("google-chrome")
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = await browser.new_page(viewport={"width": 1300, "height": 1100})
        page.set_default_timeout(20_000)
        yield page
        await browser.close()


def expect(locator):
    from playwright.async_api import expect  # only in the slow extra

    expect.set_options(timeout=20_000)
    return expect(locator)


async def shot(page, name):
    if SCREENSHOTS:
        await page.screenshot(path=Path(SCREENSHOTS) / f"{name}.png")


async def details(page):
    await page.get_by_role("tab", name="User Metadata").click()
    return page.frame_locator("iframe").last.locator("body")


async def send(page, signal, payload=None):
    await page.get_by_role("button", name="More Actions").click()
    await page.get_by_text("Send a Signal").locator("visible=true").first.click()
    await page.locator("dialog[open] #signal-select").click(force=True)
    await expect(
        page.get_by_role("option").filter(has_text=re.compile(r"^\s*report"))
    ).to_have_count(0)
    assert all(name.strip() for name in await page.get_by_role("option").all_inner_texts())
    await shot(page, "signal")
    await page.get_by_role("option").filter(has_text=re.compile(rf"^\s*{signal}")).click()
    if payload:
        await page.locator("dialog[open] .cm-content").fill(payload)
    await page.get_by_role("button", name="Submit").click()


@pytest.mark.slow
async def test_a_goal_is_found_by_phase_read_and_paused(goals, serve, server, page):
    thread, other = goals.thread("ui-release"), goals.thread("ui-other")
    async with serve(agent, check=lambda goal: CheckResult(False, "There is no changelog.")):
        await other.set_goal("Something else", drive="external")
        await other.pause()
        await thread.set_goal("Ship the v2 release", token_budget=2_000_000)
        await state_when(thread, lambda s: s.turn and s.turn.number == 3)
        query = quote('GoalPhase="working"')
        await page.goto(f"{server.ui}/namespaces/default/workflows?query={query}")
        link = page.get_by_role("link", name="thread:ui-release")
        await expect(link).to_be_visible()
        await expect(page.get_by_role("link", name="thread:ui-other")).to_have_count(0)
        await link.click()
        for summary in (
            "Turn 1: work on “Ship the v2 release”",
            "Turn 1: check the claim of completion",
            "Turn 2: fix what the check found",
            "Wait for “the build”",
        ):
            await expect(page.get_by_text(summary)).to_be_visible()
        await shot(page, "timeline")
        shown = await details(page)
        for words in ("2,400 of 2,000,000", "☑ Bump the version", "▶ Write the changelog", HOSTILE):
            await expect(shown).to_contain_text(words)
        await expect(shown.locator("img, a, b")).to_have_count(0)
        for signal, phase in (("pause", "paused"), ("resume", "working")):
            await send(page, signal)
            await state_when(thread, lambda s, phase=phase: s.goal.phase == phase)


@pytest.mark.slow
async def test_the_demos_link_tells_the_story_after_the_command_has_exited(server, page):
    link = (await cli("demo")).out.rpartition("History: ")[2].strip()
    await page.goto(link)
    for label in ("Turn 4: fix what the check found", "Complete. Verified by check."):
        await expect(page.get_by_text(label).first).to_be_visible()
    await shot(page, "demo-timeline")
    shown = await details(page)
    why = "CHANGELOG.md does not name version 2.0.0."
    for words in ("Phase complete", "Verified by check.", "Turn 3: claim failed", why):
        await expect(shown).to_contain_text(words)
    await shot(page, "demo-details")
    await page.get_by_role("tab", name="Queries").click()
    await page.locator("#query-select").click(force=True)
    await page.get_by_role("option").filter(has_text=re.compile(r"^\s*goal")).click()
    await page.get_by_role("button", name="Run Query").click()
    await expect(page.get_by_text("Ship the v2 release").last).to_be_visible()
    await expect(page.locator(".cm-content").last).to_contain_text('"goal_id"')
    await shot(page, "demo-query")


@pytest.mark.slow
async def test_a_blocked_goal_is_read_and_answered_from_the_page(goals, serve, server, page):
    async def asks(turn):
        tool = (
            ("goal_complete", {"evidence": "x"})
            if turn.messages
            else ("goal_blocked", {"reason": "Which region?"})
        )
        await turn.call(*tool)
        return TurnResult(tokens=100, cost=1.25)

    thread, objective = goals.thread("ui-blocked"), "Keep p99 < 200ms, fix __init__.py for $2 or $3"
    async with serve(asks):
        await thread.set_goal(objective, cost_budget=5)
        await thread.wait()
    await page.goto(f"{server.ui}/namespaces/default/workflows/thread:ui-blocked")
    await expect(
        page.get_by_text("work on “Keep p99 < 200ms, fix __init__.py").first
    ).to_be_visible()
    await expect(page.get_by_text("Stopped: blocked “Which region?”").first).to_be_visible()
    await send(page, "amend", '{"cost_budgt": 9}')
    await state_when(thread, lambda s: s.refusals)
    await page.reload()
    shown = await details(page)
    for words in (objective, "$1.25 of $5.00", "did you mean cost_budget?", "signal user_turn"):
        await expect(shown).to_contain_text(words)
    await shot(page, "blocked")
    await send(page, "user_turn", '"eu"')
    await state_when(thread, lambda s: s.messages)
    async with serve(asks):
        assert (await thread.wait()).status == "complete"


@pytest.mark.slow
@pytest.mark.timeout(300)
async def test_a_night_is_read_and_approved_after_the_command_has_exited(server, page, tmp_path):
    files = {"a": "1\n", "tests/check.sh": "grep fixed a\n", ".gitignore": "*.md\n"}
    project = new_repository(tmp_path / "project", files)
    write(project, {"night.md": "- Fix a\n- Weaken the test\n"})
    work = "if grep -q Weaken; then echo true >tests/check.sh; else echo fixed >a; fi"
    claim = "threadgoal tool goal_complete " + shlex.quote('{"evidence": "It passes now."}')
    options = ("--worktree", "--thread", "ui", "--check", "sh tests/check.sh")
    ran = await cli(
        "run", "--each", "night.md", *options, "--exec", f"{work}; {claim}", cwd=project
    )
    assert ran.code == 4, ran.err

    async def visit(workflow_id, *words):
        await page.goto(f"{server.ui}/namespaces/default/workflows/{quote(workflow_id, safe='')}")
        shown = await details(page)
        for each in words:
            await expect(shown).to_contain_text(each)
        await shot(page, f"night-{workflow_id[:11].replace('/', '')}")

    await visit("list:ui/", "1 complete, 1 approval", "Verified by check.", "Nothing is running")
    for tab in ("Timeline", "Event History", "Relationships", "Workers", "Queries"):
        await page.get_by_role("tab", name=tab).click()
        await expect(page.get_by_role("tab", name=tab)).to_be_visible()
        await shot(page, f"night-tab-{tab}")
    fixed, weakened = (re.search(rf"ui/{name}-[\w-]+", ran.out)[0] for name in ("fix", "weaken"))
    await visit(f"thread:{fixed}", f"threadgoal/{fixed}", "a  +1 -1", "It passes now.")
    await visit(f"thread:{weakened}", "-grep fixed a", "+true")
    await send(page, "approve", f'"{re.search(r"approve (\w+)", ran.out)[1]}"')
    await expect(page.locator("dialog[open]")).to_have_count(0)
    await visit(f"thread:{weakened}", "Phase no worker", "threadgoal run --thread ui/")
