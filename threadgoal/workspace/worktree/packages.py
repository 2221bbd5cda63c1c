"""Giving a worktree the packages that are installed for the user's checkout.

Those lead back to the checkout's code, by editable installs and by links. So a worktree gets
stand-ins that lead to its own, and that a command can install into without harm to the user's.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

from ...errors import Permanent
from ...local import programs
from ...local.home import home, private_folder
from ...rules.text import digest
from ..folders import walk
from ..git import ELSEWHERE
from .worktree import Worktree

_OFTEN_LINKS = (".venv", "venv", "node_modules")
# The file that shows that a project uses a tool, and the command that prints its environment.
_KEEPERS = {"poetry.lock": "poetry env info --path", "Pipfile.lock": "pipenv --venv"}
_BORROWED = "!borrowed.pth"  # named to be read first
_SITE = "lib/python*/site-packages"
_LARGEST_SCRIPT = 1 << 20


def lend(worktree: Worktree) -> None:
    """Add the stand-ins that are missing. Each appears whole or not at all."""
    source, root = Path(worktree.repository), worktree.root
    shutil.rmtree(_ours(worktree) / "drafts", ignore_errors=True)
    (private_folder(_ours(worktree) / "startup") / "sitecustomize.py").write_bytes(
        Path(__file__).with_name("redirect.py").read_bytes()
    )
    for name in walk(source):
        if name.endswith("/") or os.path.basename(name) in _OFTEN_LINKS:
            original, target = source / name, root / name
            if _borrows_from_nowhere(target):
                shutil.rmtree(target)
            if target.parent.name == ".tox" and target.parent.parent.is_dir():
                target.parent.mkdir(exist_ok=True)
            if original.is_dir() and target.parent.is_dir() and not os.path.lexists(target):
                _stand_in(worktree, original, target)
    worktree.environment = worktree.environment or _kept_environment(source / worktree.subfolder)


def _borrows_from_nowhere(stand_in: Path) -> bool:
    """Whether its original has been moved, together with the user's checkout."""
    pointers = () if stand_in.is_symlink() else stand_in.glob(f"{_SITE}/{_BORROWED}")
    return any(not os.path.isdir(file.read_bytes().rstrip(b"\n")) for file in pointers)


def _kept_environment(project: Path) -> str | None:
    """Poetry and Pipenv choose an environment by the project's path, so they would make another."""
    for lock, asking in _KEEPERS.items():
        program, *words = asking.split()
        is_used = (project / lock).exists() and not (project / ".venv").exists()
        if is_used and (found_at := programs.find(program)):
            with suppress(OSError, subprocess.SubprocessError):
                printed = subprocess.check_output(
                    [found_at, *words], cwd=project, stderr=subprocess.DEVNULL, timeout=60
                )
                if (found := Path(os.fsdecode(printed).strip())).joinpath("pyvenv.cfg").is_file():
                    return str(found)
    return None


def redirect(
    worktree: Worktree, command: str, env: Mapping[str, str]
) -> tuple[str, dict[str, str]]:
    """The command and its variables, with each path to the checkout leading to the worktree."""
    moves = _folders(worktree)
    kept = [Path(worktree.environment)] if worktree.environment else []
    if worktree.environment:
        env = {"VIRTUAL_ENV": worktree.environment, **env}
    for original in (*kept, *_venvs_elsewhere(worktree, command, os.get_exec_path(env))):
        target = _ours(worktree) / digest(str(original))
        if not target.exists():
            _stand_in(worktree, original, target)
        moves[str(original)] = str(target)
    move = _mover(moves)

    def move_value(value: str) -> str:
        """What the worktree lacks, such as an ignored file with a key, stays where it is."""
        paths = ((path, move(path)) for path in value.split(os.pathsep))
        return os.pathsep.join(new if os.path.exists(new) else old for old, new in paths)

    moved = {
        name: value if name == "HOME" else move_value(value)
        for name, value in env.items()
        if name not in ELSEWHERE
    }
    paths = [str(_ours(worktree) / "startup"), *filter(None, [moved.get("PYTHONPATH")])]
    moved["PYTHONPATH"] = os.pathsep.join(paths)
    moved["WORKTREE_REDIRECT"] = f"{worktree.repository}\n{worktree.root}"
    if (worktree.root / ".venv/pyvenv.cfg").exists():
        moved.setdefault("UV_NO_SYNC", "1")  # or `uv run` would download it all again
    if (worktree.root / "node_modules/.modules.yaml").exists():  # and so would `pnpm run`
        moved.setdefault("pnpm_config_verify_deps_before_run", "false")
    return move(command, quoting=True), moved


def borrowed(worktree: Worktree, stand_ins: Iterable[Path]) -> list[Path]:
    """What a sandbox has to show for the stand-ins to work."""
    originals = [worktree.repository / path.relative_to(worktree.root) for path in stand_ins]
    originals += [Path(worktree.environment)] if worktree.environment else []
    originals = [p for p in originals if p.name not in ("node_modules", ".cache") and p.is_dir()]
    return [_ours(worktree), *originals]


def imported_from_checkout(worktree: Worktree, environments: Iterable[Path]) -> Iterator[Path]:
    """The folders of the user's checkout that these environments put on Python's path."""
    for file in (file for each in environments for file in each.glob(f"{_SITE}/*.pth")):
        with suppress(OSError):
            named = (
                Path(os.path.normpath(os.fsdecode(line))) for line in file.read_bytes().splitlines()
            )
            yield from (p for p in named if p.is_relative_to(worktree.repository) and p.is_dir())


def _ours(worktree: Worktree) -> Path:
    return worktree.folder / "environments"


def _folders(worktree: Worktree) -> dict[str, str]:
    """An environment still names the folder in which it was made, if the checkout has moved."""
    return dict.fromkeys([*worktree.moved_from, worktree.repository], str(worktree.root))


def _venvs_elsewhere(worktree: Worktree, command: str, path: list[str]) -> Iterator[Path]:
    """The virtual environments that the command or PATH names, if they lead to the checkout."""
    named = re.findall(r"(?<![\w.])/[^:;&|()<>'\"\s]*?(?=/bin\b)", command)
    named += map(os.path.dirname, path)
    leads_there = _mover(_folders(worktree))
    for venv in map(Path, dict.fromkeys(named)):
        if not venv.is_relative_to(worktree.repository) and os.path.isfile(venv / "pyvenv.cfg"):
            texts = (os.fsdecode(file.read_bytes()) for file in _pointers(venv))
            if venv.is_absolute() and any(leads_there(text) != text for text in texts):
                yield venv


def _pointers(venv: Path) -> Iterator[Path]:
    """The files by which editable installs work."""
    for pattern in ("*.pth", "*.egg-link", "_*.py"):
        yield from (file for file in venv.glob(f"{_SITE}/{pattern}") if file.is_file())


def _mover(moves: Mapping[str, str]) -> Callable[..., str]:
    """A function that replaces these folders wherever a text names them, or something in them."""
    moves = {str(home()): str(home()), **moves}  # the data folder may be inside the checkout
    either = "|".join(map(re.escape, sorted(moves, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w./-])(?:{either})(?=[/:;&|)'\"\s]|$)")

    def move(text: str, *, quoting: bool = False) -> str:
        def replacement(found: re.Match[str]) -> str:
            before = text[: found.start()]
            bare = quoting and not (before.count('"') % 2 or before.count("'") % 2)
            return moves[found[0]].replace(" ", "\\ ") if bare else moves[found[0]]

        return pattern.sub(replacement, text)

    return move


def _stand_in(worktree: Worktree, original: Path, target: Path) -> None:
    folders = _folders(worktree)
    move = _mover(folders | dict.fromkeys([str(original), str(original.resolve())], str(target)))
    draft = Path(mkdtemp(dir=private_folder(_ours(worktree) / "drafts")))
    try:
        if original.name == "node_modules":
            _copy_packages(original, draft, move)
        elif (original / "pyvenv.cfg").exists():
            _layer_over(original, draft, move, _mover(folders))
        elif (original / "conda-meta").exists():
            for entry in original.iterdir():
                (draft / entry.name).symlink_to(entry)
        else:
            return
        (draft / ".gitignore").unlink(missing_ok=True)
        (draft / ".gitignore").write_text("*\n")  # for an agent that commits by itself
        with suppress(OSError):  # another command has just made it
            draft.rename(target)
    except (OSError, subprocess.CalledProcessError) as error:
        raise Permanent(f"The worktree cannot be given {original}: {error}") from None


def _copy_packages(original: Path, draft: Path, move: Callable[..., str]) -> None:
    """Node follows a link before it looks for a package's imports, so only a copy will do."""
    subprocess.run(
        [programs.find("cp") or "/bin/cp", "-RPp", f"{original}/.", draft],
        check=True,
        capture_output=True,
    )
    for link in [*draft.glob("*"), *draft.glob("@*/*")]:
        if link.is_symlink():
            written = os.readlink(link)
            meant = os.path.normpath(original / link.parent.relative_to(draft) / written)
            link.unlink()
            link.symlink_to(move(meant))
    for script in draft.glob(".bin/*"):
        if not script.is_symlink():
            _carry_over(script, script, move)


def _layer_over(
    original: Path, draft: Path, move: Callable[..., str], move_code: Callable[..., str]
) -> None:
    """A virtual environment with no packages of its own, which imports those of the original."""
    shutil.copy(original / "pyvenv.cfg", draft)
    for record in original.glob(".tox-info.json"):  # without it, tox makes the environment again
        (draft / record.name).write_text(move(record.read_text()))
    (draft / "bin").mkdir()
    for program in original.glob("bin/*"):
        _carry_over(program, draft / "bin" / program.name, move)
    for site in original.glob(_SITE):
        (ours := draft / site.relative_to(original)).mkdir(parents=True)
        (ours / _BORROWED).write_bytes(bytes(site) + b"\n")
    for file in _pointers(original):
        text = move_code(os.fsdecode(file.read_bytes()))
        (draft / file.relative_to(original)).write_bytes(os.fsencode(text))
    if (original / "lib64").is_symlink():
        (draft / "lib64").symlink_to("lib")


def _carry_over(program: Path, target: Path, move: Callable[..., str]) -> None:
    """A script names its interpreter by its whole path. Anything else can be linked to."""
    if program.is_symlink():
        target.symlink_to(move(os.readlink(program)))
    elif (
        program.is_file()
        and program.stat().st_size < _LARGEST_SCRIPT
        and b"\0" not in (content := program.read_bytes())
    ):
        text = move(os.fsdecode(content))
        # A path after #! cannot hold a space, as the data folder's does on macOS, or be long.
        text = re.sub(r"\A#!(/.*/bin/python[\d.]*)\n", _THROUGH_SH, text)
        target.write_bytes(os.fsencode(text))
        target.chmod(program.stat().st_mode)
    elif target != program:
        target.symlink_to(program)


_THROUGH_SH = """#!/bin/sh\n'''exec' "\\1" "$0" "$@"\n' '''\n"""
