"""A list of goals whose agent reports no usage."""

import re

from tests.support.harness import cli


async def test_under_a_total_budget_it_runs_once_for_the_list(server, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "tonight.md").write_text("- Fix A\n- Fix B\n- Fix C\n")
    agent = ("--exec", f"echo >> {tmp_path}/runs")
    ran = await cli("run", "--each", "tonight.md", *agent, "--total-budget", "5usd", cwd=project)
    assert (tmp_path / "runs").read_text() == "\n", ran
    assert "1 error, 1 budget_limited, 1 waiting" in ran.out
    assert "and then resume that goal." in " ".join(ran.out.split())
    assert "--cost-budget +" not in ran.out
    assert re.search(r"a run of thread tonight-\w+/fix-a", " ".join(ran.out.split()))
