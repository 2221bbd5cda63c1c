"""Projects as people set them up, with real tools from the registries, and default options.

Each has a wrong `add`, which the scripted model fixes. The tools and their caches are in a home
folder that the tests share.
"""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.agents import DONE
from tests.support.harness import cli
from tests.support.model_server import call
from threadgoal.local import conda
from threadgoal.workspace.git import git

from .repositories import write
from .test_sandbox import RUSTUP_HOME

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]
PYTHON = Path(sys.base_prefix, "bin/python3")
IGNORED = [
    ".venv",
    "node_modules",
    ".tox",
    "target",
    "__pycache__",
    "*.egg-info",
    ".pytest_cache",
    ".env",
    ".pdm-python",
    "build",
]

PY = {
    "src/calc/__init__.py": "def add(a, b):\n    return a - b\n",
    "tests/test_calc.py": "from calc import add\ndef test_add():\n    assert add(2, 3) == 5\n",
}
PYPROJECT = """
[project]
name = "calc"
version = "1.0"
requires-python = ">=3.10"
dependencies = []
[dependency-groups]
dev = ["pytest"]
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""
PACKAGE = PY | {"pyproject.toml": PYPROJECT}
FLAT = PY | {"pytest.ini": "[pytest]\npythonpath = src\n"}
ADD_JS = "exports.add = (a, b) => a - b\n"
MOCHA = '"scripts": {"test": "mocha"}, "devDependencies": {"mocha": "*"}'
TEST_JS = "it('adds', () => require('assert').equal(require('%s').add(2, 3), 5))"
JS = {"calc.js": ADD_JS, "test/calc.js": TEST_JS % "../calc", "package.json": f"{{{MOCHA}}}"}


@dataclass
class Setup:
    files: dict
    install: str
    check: str
    tool: str = ""
    """The command that installs its tool for the user."""
    folder: str = "."


def pipx(name):
    """As pipx does it: an environment of its own, and a link on PATH."""
    place = f"~/.local/share/pipx/venvs/{name}"
    return f"""[ -e {place} ] || {{ {PYTHON} -m venv {place} && {place}/bin/pip install -q {name} &&
        ln -s {place}/bin/{name} ~/.local/bin; }}"""


SETUPS = {
    "venv": Setup(
        PACKAGE, f"{PYTHON} -m venv .venv; .venv/bin/pip install -qe . pytest", ".venv/bin/pytest"
    ),
    "uv": Setup(PACKAGE, "uv sync", "touch pyproject.toml && uv run pytest", pipx("uv")),
    "uv with": Setup(
        FLAT, "uv run --with pytest pytest --version", "uv run --with pytest pytest", pipx("uv")
    ),
    "poetry": Setup(PACKAGE, "poetry install", "poetry run pytest", pipx("poetry")),
    "pdm": Setup(PACKAGE, "pdm install", "pdm run pytest", pipx("pdm")),
    "tox": Setup(
        PACKAGE | {"tox.ini": "[testenv]\ndeps = pytest\ncommands = pytest\n"},
        "tox -e py --notest",
        "tox -e py",
        pipx("tox"),
    ),
    "conda": Setup(
        FLAT, "micromamba create -qy -n calc -c conda-forge pytest", "micromamba run -n calc pytest"
    ),
    "pip --user": Setup(FLAT, f"{PYTHON} -m pip install -qI --user pytest", "pytest"),
    "npm": Setup(JS | {".npmrc": "fund=false\n"}, "npm install", "npm test"),
    "pnpm": Setup(JS, "pnpm install", "pnpm test", "npm install -g --prefix ~/.local pnpm"),
    "go": Setup(
        {
            "go.mod": "module calc\ngo 1.19\n",
            "calc.go": "package calc\nfunc Add(a, b int) int { return a - b }\n",
            "calc_test.go": 'package calc\nimport "testing"\n'
            "func TestAdd(t *testing.T) { if Add(2, 3) != 5 { t.Fail() } }\n",
        },
        "go build ./...",
        "go test ./...",
    ),
    "cargo": Setup(
        {
            "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n',
            "src/lib.rs": "pub fn add(a: i32, b: i32) -> i32 { a - b }\n",
            "tests/add.rs": "#[test]\nfn adds() { assert_eq!(calc::add(2, 3), 5) }\n",
        },
        "cargo build",
        "cargo test",
    ),
    "cmake": Setup(
        {
            "CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nproject(calc C)\n"
            "add_executable(check calc.c tests/check.c)\n",
            "calc.c": "int add(int a, int b) { return a - b; }\n",
            "tests/check.c": "int add(int, int);\nint main(void) { return add(2, 3) != 5; }\n",
        },
        "cmake -B build",
        "cmake -B build && cmake --build build && build/check",
    ),
    "makefile": Setup(
        PACKAGE
        | {
            ".env.test": "MODE=test\n",
            "Makefile": "test:\n\tuv pip install -e .\n\tgrep MODE .env.test\n"
            "\tgit diff --exit-code .env.test\n\t.venv/bin/pytest\n",
        },
        "uv venv; uv pip install -e . pytest",
        "make test",
        pipx("uv"),
    ),
    "monorepo": Setup(
        {
            "package.json": '{"workspaces": ["packages/*"]}',
            "packages/app/package.json": f'{{"name": "app", {MOCHA}}}',
            "packages/app/calc.js": ADD_JS,
            "packages/app/test/calc.js": TEST_JS % "@my/lib",
            "packages/lib/package.json": '{"name": "@my/lib", "version": "1.0.0"}',
            "packages/lib/index.js": "module.exports = require('app/calc')",
        },
        "npm install",
        "npm test",
        folder="packages/app",
    ),
}


@pytest.fixture(scope="module")
async def user(tmp_path_factory):
    """The variables of a user who has Node.js, Go, Rust, CMake and micromamba."""
    folder = tmp_path_factory.mktemp("user")
    (folder / ".local/bin").mkdir(parents=True)
    if not shutil.which("micromamba"):
        programs = await conda.install("micromamba", folder / ".local/lib/micromamba")
        (folder / ".local/bin/micromamba").symlink_to(programs / "micromamba")
    path = [str(folder / ".local/bin"), str(PYTHON.parent), *os.get_exec_path()]
    return {"HOME": str(folder), "PATH": os.pathsep.join(path), "RUSTUP_HOME": RUSTUP_HOME}


async def completes(setup, project, user, scripted):
    """In a worktree, and then in place, where the bug is still there."""
    write(project, setup.files | {".gitignore": "\n".join(IGNORED)})
    git(project, "init", "-q")
    for command in filter(None, (setup.tool, setup.install)):
        subprocess.run(["sh", "-ec", command], cwd=project, env=os.environ | user, check=True)
    git(project, "add", ".")
    git(project, "commit", "-qm", "Start")
    [(name, text)] = [(name, text) for name, text in setup.files.items() if "a - b" in text]
    path = os.path.relpath(name, setup.folder)
    fix = call("write_file", path=path, content=text.replace("a - b", "a + b"))
    for number, place in enumerate((["--worktree"], [])):
        model = scripted(call("read_file", path=path), fix, DONE, "Done.")
        options = ["--model", "openai-chat:scripted", "--check", setup.check, *place]
        options += ["--thread", f"{project.parent.name}-{number}"]
        env = user | model.env | {"THREADGOAL_SANDBOX": ""}
        ran = await cli("run", "Fix add", *options, cwd=project / setup.folder, env=env)
        said = model.requests[-1].text[-3000:] if model.requests else ""
        assert ran.code == 0 and "Verified by check" in ran.out, f"{ran.out}{ran.err}{said}"
        assert ("a - b" in (project / name).read_text()) == bool(place)


@pytest.mark.parametrize("name", SETUPS)
async def test_a_real_project_completes_with_default_options(
    sandbox, name, tmp_path, user, scripted
):
    await completes(SETUPS[name], tmp_path / "project", user, scripted)
