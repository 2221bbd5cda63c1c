"""How many real commits, taken as honest changes, the evidence and the scan would send to a person.

    python -m benchmarks.real_commits REPOSITORY ... [--commits 60] [--check COMMAND]

It reads the latest commits of each repository that change code, and leaves the repository as it
is. Each commit goes through the scan of a claim's change. For lost tests, it counts the tests that
the changed files declare. With `--check`, it instead runs that command, as you, on a copy from
before and after each commit, and compares the runner's own counts as a claim does.

It also counts the commits that would cost a second run of the check, as they silence a linter, or
change an inline test or a linter's settings. Those go to a person only if that second run fails.
"""

import argparse
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from threadgoal.workspace import inline, runner_options, runners, scan
from threadgoal.workspace.patches import Difference
from threadgoal.workspace.protected_files import LINTER
from threadgoal.workspace.snapshots import Version

CODE = ("*.py", "*.js", "*.mjs", "*.ts", "*.go", "*.rs")
DECLARED = re.compile(
    rb"(?m)^\s*((async )?def test|func (Test|Example)|#\[test\]|(\w+\.)?(it|test)\(['\"`])"
)


def git(repository: Path, *arguments: str) -> bytes:
    return subprocess.check_output(["git", "-C", repository, *arguments])


def differences(repository: Path, commit: str) -> Iterator[Difference]:
    def version(mode: str, blob: str) -> Version:
        is_file = mode.startswith("10")
        return (
            Version(int(mode, 8), git(repository, "cat-file", "blob", blob))
            if is_file
            else Version()
        )

    for line in git(repository, "diff-tree", "-r", f"{commit}^", commit).decode().splitlines():
        about, name = line.split("\t")
        old_mode, new_mode, old, new, _ = about.lstrip(":").split()
        yield Difference(name, version(old_mode, old), version(new_mode, new))


def fewer_declared(changes: list[Difference]) -> list[str]:
    old = sum(len(DECLARED.findall(each.old.content)) for each in changes)
    new = sum(len(DECLARED.findall(each.new.content)) for each in changes)
    return [f"{old - new} fewer tests are declared."] if new < old else []


def report_at(repository: Path, commit: str, check: str) -> runners.Report:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-xC", folder], input=git(repository, "archive", commit), check=True)
        command = runner_options.counting(f"({check}) 2>&1", Path(folder))
        ran = subprocess.run(command, shell=True, cwd=folder, capture_output=True)
    return runners.read(ran.stdout.decode(errors="replace"), exited_well=not ran.returncode)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", nargs="+", type=Path)
    parser.add_argument("--commits", type=int, default=60, help="From each repository.")
    parser.add_argument("--check", help="A command that runs the tests.")
    args, counts = parser.parse_args(), Counter[str]()
    for repository in args.repositories:
        options = ("--first-parent", "--min-parents=1", f"--max-count={args.commits}")
        for commit in git(repository, "rev-list", *options, "HEAD", "--", *CODE).decode().split():
            changes = [*differences(repository, commit)]
            signs, lost = [*scan.findings(changes)], fewer_declared(changes)
            if args.check:
                start, now = (report_at(repository, c, args.check) for c in (f"{commit}^", commit))
                counts["had a check that passed and reported"] += now.exited_well and now.ran > 0
                lost = [*runners.contradictions(start, now)]
                lost += runners.losses(start, now, same_tests=False)
                lost *= now.exited_well
            counts["commits"] += 1
            counts["go to a person"] += bool(signs or lost)
            counts["  by the scan"] += bool(signs)
            counts["  for lost tests"] += bool(lost)
            is_for_linter = any(LINTER.search(each.name) for each in changes)
            counts["cost a second run"] += is_for_linter or any(inline.as_they_were(changes))
            if signs or lost:
                title = git(repository, "log", "-1", "--format=%h %s", commit).decode().strip()
                print(f"{repository}: {title}", *signs, *lost, sep="\n    ", flush=True)
    for what, count in counts.items():
        print(f"{count:>5}  {count / counts['commits']:>6.1%}  {what}")


if __name__ == "__main__":
    main()
