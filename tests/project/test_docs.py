"""The manual's examples run, and what it names exists. Run this file to write the schemas."""

import json
import re
import shlex

import pytest
from pydantic.json_schema import models_json_schema
from pydantic_ai.models import infer_model, known_model_names
from temporalio.worker import Worker
from typer.main import get_command

from tests.support import forks
from tests.support.agents import DONE
from tests.support.harness import REPO, run
from tests.support.model_server import call
from threadgoal import GoalPlugin
from threadgoal.cli.app import app
from threadgoal.rules import views
from threadgoal.rules.commands import COMMANDS

PAGES = [REPO / "README.md", REPO / "examples/README.md", *sorted(REPO.glob("docs/*.md"))]
SCHEMAS = REPO / "docs" / "schemas.json"
QUERIES = {
    "goal": views.Goal,
    "todos": views.Todos,
    "state": views.ThreadState,
    "receipt": views.Receipt,
    "result": views.Result,
}
RUNNER = REPO / "tests/support/page_runner.py"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def shell_lines(program):
    lines = (line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines())
    return [shlex.split(line)[1:] for line in lines if line.startswith(f"{program} ")]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def schemas():
    signals = {
        name: (model, "validation")
        for name, model in COMMANDS.items()
        if not model.internal or name == "goal_news"
    }
    queries = {name: (model, "serialization") for name, model in QUERIES.items()}
    refs, definitions = models_json_schema([*signals.values(), *queries.values()])
    groups = {"signals": signals, "queries": queries}
    named = {
        kind: {name: refs[key] for name, key in group.items()} for kind, group in groups.items()
    }
    return named | definitions


def needs_a_server(page):
    return ".connect(" in "\n".join(blocks(page, "python"))  # a simulated thread needs none


def with_examples():
    """Starting a server takes seconds, so of the pages that need one only the README is quick."""
    for page in (page for page in PAGES if blocks(page, "python")):
        slow = needs_a_server(page) and page != REPO / "README.md"
        yield pytest.param(page, id=page.name, marks=[pytest.mark.slow] if slow else [])


@pytest.mark.parametrize("page", list(with_examples()))
async def test_the_python_examples_run(page, own_server, scripted, tmp_path):
    def script(request):
        if "deploy" in request.tools and "Deployed to eu for acme" not in request.text:
            return call("deploy", region="eu")
        return "Done." if "Claim recorded" in request.tail else DONE

    code, env = "\n".join(blocks(page, "python")), scripted(script).env
    env["THREADGOAL_JOURNAL"] = str(tmp_path / "own.db")  # or its budgets would hold other tests
    if needs_a_server(page):
        env = env | {"TEMPORAL_ADDRESS": (await own_server.ensure()).address}
    ran = await run(*forks.python(RUNNER), stdin=code.encode(), env=env, cwd=tmp_path)
    assert ran.code == 0, ran.err


@pytest.mark.parametrize("args", shell_lines("threadgoal"), ids=" ".join)
def test_the_commands_are_ones_that_parse(args):
    assert get_command(app).commands[args[0]].make_context(args[0], args[1:]).params


async def test_the_temporal_commands_run(server, client):
    async with Worker(client, task_queue="threadgoal", plugins=[GoalPlugin()]):
        for args in shell_lines("temporal"):
            ran = await run(server.process().exe(), *args, "--address", server.address)
            assert ran.code == 0, ran.err
    assert '"pause_reason":"lunch"' in ran.out


def test_the_schemas_are_those_of_the_models():
    written, current = json.loads(SCHEMAS.read_text()), schemas()

    def fields(document):  # the rest varies with pydantic's version
        return {
            name: (d.get("required"), [*d["properties"]])
            for name, d in document["$defs"].items()
            if "properties" in d
        }

    assert written["signals"] == current["signals"] and fields(written) == fields(current)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPO)))
def test_named_tests_and_linked_files_and_headings_exist(page):
    tests = "".join(file.read_text() for file in (REPO / "tests").rglob("test_*.py"))
    text = page.read_text()
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in tests] == []
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_models_that_examples_name_are_current(monkeypatch):
    for key in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(key, "unused")
    sources = [*REPO.glob("threadgoal/**/*.py"), *REPO.glob("examples/*.*"), REPO / "worker.py"]
    sources = [file for file in sources if file.parent.name != "pricing"]  # it knows old models too
    text = "".join(file.read_text() for file in [*PAGES, *sources])
    found = re.findall(r"\b(gpt-\d[\w.-]*\w|gpt-\d|claude-[a-z]+-\d[\d-]*)", text)
    models = [infer_model(f"{'openai' if 'gpt' in name else 'anthropic'}:{name}") for name in found]
    assert models and not {m.model_name for m in models if m.profile.get("deprecation")}
    assert {model.model_id for model in models} <= set(known_model_names())


if __name__ == "__main__":
    SCHEMAS.write_text(json.dumps(schemas(), indent=1) + "\n")
