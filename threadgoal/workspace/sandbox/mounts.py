"""Which of the machine's files a sandbox shows, and which of them can be changed."""

import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...local.home import home, private_folder
from ...rules.text import digest
from .. import files
from ..shadow import Shadow
from ..worktree import Worktree, packages
from . import git_folder, guarded, tool_settings, toolchains
from .layout import Layout
from .programs import NoSandbox

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "etc", "opt", "nix", "snap", "sys")
_NIXOS = ("run/current-system", "run/opengl-driver")
_SYSTEM_SECRETS = ("/etc/shadow", "/etc/gshadow", "/etc/ssh", "/etc/ssl/private")
_BUILDS_WITH_NETWORK = "/nix/var/nix/daemon-socket"
_PACKAGE = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Needs:
    """What one command gets beyond the rest."""

    named: str = ""
    """Text of the user's own. The paths and programs that it names are readable."""
    stand_in: Shadow | None = None
    """It is shown in place of the workspace."""
    internet: bool = False
    ports: Sequence[int] = ()
    """Ports of this machine's loopback. They need `internet`."""
    readable: Sequence[Path] = ()
    always: Sequence[Path] = ()
    """They are readable even if they are in the checkout, which a worktree's sandbox hides."""
    copied: Sequence[Path] = ()
    """Files and folders whose real content cannot be changed."""
    kept: Mapping[Path, Path] = field(default_factory=dict)
    """Paths at which a writable folder of threadgoal's is shown, and those folders."""


def own_folder(workspace: Path, worktree: Worktree | None, purpose: str = "") -> Path:
    """A folder that a workspace's commands keep from one to the next."""
    caches = (worktree.folder if worktree else home()) / "caches"
    return private_folder(caches / f"{digest(str(workspace))}{purpose}")


def _renew(copy: Path, original: Path) -> None:
    """A file that is mounted could not be replaced, which is how many programs save one."""
    shutil.rmtree(copy, ignore_errors=True)
    copy.unlink(missing_ok=True)
    if original.is_file():
        with copy.open("xb") as file:
            file.write(original.read_bytes())


class Mounts:
    """Fills a layout for one command."""

    def __init__(self, layout: Layout, workspace: Path, worktree: Worktree | None) -> None:
        self._layout, self._workspace, self._worktree = layout, workspace, worktree
        self._user, self._guarded = Path.home(), guarded.paths()
        self.require_project(workspace)
        # The user's checkout must not stand in for a worktree.
        checkout = [Path(worktree.repository)] if worktree else []
        self._off_limits = [p for p in (*self._guarded, *checkout) if not self._holds_home(p)]

    @staticmethod
    def require_project(workspace: Path) -> None:
        if Path.home().resolve().is_relative_to(workspace):
            raise NoSandbox("the workspace holds your whole home folder. Work in a project's.")

    def fill(
        self,
        survey: files.Survey,
        needs: Needs,
        allowed: Sequence[Path],
        secret: Sequence[Path],
        fixed: Sequence[Path],
    ) -> list[Path]:
        """Hides the `secret` files that are not `allowed`, and returns those."""
        layout, workspace = self._layout, self._workspace
        self._system()
        tools = self._tools(survey, needs)
        for path in allowed:
            if not any(map(path.is_relative_to, self._guarded)):
                layout.mount("--bind", path)
        layout.hide(self._off_limits)
        if self._worktree:
            for path in packages.borrowed(self._worktree, survey.environments):
                layout.mount("--ro-bind", path.resolve())
                if path.is_symlink():
                    layout.mount("--symlink", path, path.resolve())
            for path in packages.imported_from_checkout(self._worktree, tools):
                if not (layout.has(path) or layout.shows(path)):  # or Python would warn of it
                    layout.mount("--tmpfs", path)
        layout.read(survey.root, *(path for path in needs.always if not self._holds_home(path)))
        layout.mount("--bind", workspace)
        for path in (Path(sys.prefix).resolve(), _PACKAGE):  # the worker runs this code
            if layout.shows(path) and layout.is_writable(path) and path != workspace:
                layout.mount("--ro-bind", path)
        self._git(survey)
        opened = [path for path in allowed if survey.root in path.parents]
        secrets = [path for path in secret if not any(map(path.is_relative_to, opened))]
        # The worker or Git would run these outside the sandbox.
        fixed = [path for path in (*fixed, *git_folder.hooks(survey.root)) if layout.shows(path)]
        for path in (path for path in fixed if not any(map(path.is_relative_to, opened))):
            layout.mount("--ro-bind", path)
        self._pin_folders_of([*secrets, *fixed], needs.stand_in)
        system = map(Path, (*_SYSTEM_SECRETS, _BUILDS_WITH_NETWORK))
        inside = [path for path in self._guarded if path.is_relative_to(survey.root)]
        layout.hide([*system, *secrets, *inside])
        if needs.stand_in:
            layout.replace(workspace, needs.stand_in.folder, needs.stand_in.borrowed)
        return secrets

    def _pin_folders_of(self, paths: Iterable[Path], stand_in: Shadow | None) -> None:
        """A mounted folder cannot be renamed, which would take a file out of its protection."""
        real = (
            [self._workspace / name for name in stand_in.borrowed]
            if stand_in
            else [self._workspace]
        )
        for folder in sorted({folder for path in paths for folder in path.parents}):
            if not set(real).isdisjoint(folder.parents) and self._layout.is_writable(folder):
                self._layout.mount("--bind", folder)

    def _system(self) -> None:
        layout = self._layout
        layout.read(*(Path("/", name) for name in (*_SYSTEM, *_NIXOS)))
        layout.read(Path("/etc/resolv.conf").resolve())
        layout.mount("--dev", Path("/dev"))
        layout.mount("--proc", Path("/proc"))
        for folder in ("/tmp", "/var/tmp"):
            layout.mount("--tmpfs", Path(folder))
        layout.hide([self._user.resolve()])
        layout.blank(self._user)
        # Compilers are slow without their cache, so each workspace keeps one of its own.
        cache = own_folder(self._workspace, self._worktree)
        layout.mount("--bind", toolchains.in_home(".cache"), cache)

    def _tools(self, survey: files.Survey, needs: Needs) -> set[Path]:
        """Returns the toolchains."""
        layout, environments = self._layout, list(survey.environments)
        if self._worktree:
            environments += packages.borrowed(self._worktree, survey.environments)
        for path, folder in needs.kept.items():
            layout.mount("--bind", path, folder)
        for path in self._showable(toolchains.caches()):
            layout.overlay(path)
        found = toolchains.find(self._workspace, needs.named, environments)
        layout.read(*self._showable([*found, *needs.readable]))
        for path, text in tool_settings.harmless():
            if not (path.is_symlink() and layout.shows(path)):
                layout.write(path, text)
        for path in self._showable(needs.copied):
            if path.is_dir():
                layout.overlay(path)
            elif path.parent in needs.kept:
                _renew(needs.kept[path.parent] / path.name, path)
            elif path.is_file():
                layout.write(path, path)
        return found

    def _git(self, survey: files.Survey) -> None:
        layout, worktree = self._layout, self._worktree
        root = files.repository(self._workspace)
        if (root / ".git").is_file() and layout.shows(root / ".git"):
            layout.mount("--ro-bind", root / ".git")
        for folder in survey.repositories:
            git_folder.show_read_only(layout, folder)
        if worktree:
            for name in worktree.submodules:
                git_folder.show_read_only(layout, worktree.linked(name).common_dir)
            linked = worktree.linked("")
            git_folder.show(layout, linked.git_dir, linked.common_dir)
        elif not self._holds_home(root) and (folders := git_folder.locate(root)):
            git_folder.show(layout, *folders)

    def _showable(self, paths: Iterable[Path]) -> list[Path]:
        closed = [*self._off_limits, self._workspace]
        return [p for p in paths if not (self._holds_home(p) or any(map(p.is_relative_to, closed)))]

    def _holds_home(self, path: Path) -> bool:
        return self._user.is_relative_to(path) or self._user.resolve().is_relative_to(path)
