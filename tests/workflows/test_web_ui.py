"""The real Temporal web UI, in headless Chromium. SCREENSHOTS=folder keeps pictures of it."""

import asyncio
import os
import re
import shutil
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support.harness import state_when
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


@pytest.mark.slow
async def test_a_goal_is_found_by_phase_read_and_paused(goals, serve, server):
    from playwright.async_api import async_playwright, expect

    thread, other = goals.thread("ui-release"), goals.thread("ui-other")
    check = lambda goal: CheckResult(False, "There is no changelog.")  # noqa: E731
    async with serve(agent, check=check), async_playwright() as playwright:
        await other.set_goal("Something else", drive="external")
        await other.pause()
        await thread.set_goal("Ship the v2 release", token_budget=2_000_000)
        await state_when(thread, lambda s: s.turn and s.turn.number == 3)
        chromium = shutil.which("chromium") or shutil.which("google-chrome")
        browser = await playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = await browser.new_page(viewport={"width": 1300, "height": 1100})
        page.set_default_timeout(20_000)
        expect.set_options(timeout=20_000)

        async def shot(name):
            if SCREENSHOTS:
                await page.screenshot(path=Path(SCREENSHOTS) / f"{name}.png")

        query = quote('GoalPhase="working"')
        await page.goto(f"{server.ui}/namespaces/default/workflows?query={query}")
        link = page.get_by_role("link", name="thread:ui-release")
        await expect(link).to_be_visible()
        await expect(page.get_by_role("link", name="thread:ui-other")).to_have_count(0)
        await shot("list")
        await link.click()
        for summary in (
            "Turn 1: work on “Ship the v2 release”",
            "Turn 1: check the claim of completion",
            "Turn 2: fix what the check found",
            "Wait for “the build”",
        ):
            await expect(page.get_by_text(summary)).to_be_visible()
        await shot("timeline")
        await page.get_by_role("tab", name="User Metadata").click()
        details = page.frame_locator("iframe").last.locator("body")
        for words in ("2,400 of 2,000,000", "☑ Bump the version", "▶ Write the changelog", HOSTILE):
            await expect(details).to_contain_text(words)
        await expect(details.locator("img, a, b")).to_have_count(0)
        await shot("details")
        for signal, phase in (("pause", "paused"), ("resume", "working")):
            await page.get_by_role("button", name="More Actions").click()
            await page.get_by_text("Send a Signal").locator("visible=true").first.click()
            await page.locator("dialog[open] #signal-select").click(force=True)
            await page.get_by_role("option").filter(has_text=re.compile(rf"^\s*{signal}")).click()
            await shot("signal")
            await page.get_by_role("button", name="Submit").click()
            await state_when(thread, lambda s, phase=phase: s.goal.phase == phase)
        await browser.close()
