"""What a sandbox shows at each path, as bubblewrap's options."""

import os
import shutil
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Literal

from . import programs

How = Literal["--ro-bind", "--bind", "overlay", "--tmpfs", "--symlink", "--dev", "--proc"]


class Layout:
    """A mount covers those above it, and replaces an earlier one at the same path."""

    def __init__(self, bwrap: str, scratch: Path) -> None:
        self._bwrap, self._scratch, self._numbers = bwrap, scratch, count()
        self._mounts: dict[Path, tuple[How, Path | None]] = {}

    def mount(self, how: How, path: Path, source: Path | None = None) -> None:
        self._mounts[path] = how, source or (path if how.endswith(("bind", "overlay")) else None)

    def read(self, *paths: Path) -> None:
        """Show paths as read-only, unless they are shown already.

        A link to another of them stays a link, as tools know a program by its real path.
        """
        for path in sorted(paths):
            if not os.path.exists(path) or self.shows(path) or self._is_linked(path):
                continue
            if path.is_symlink() and path.resolve() in paths and not self.has(path):
                self.mount("--symlink", path, path.resolve())
            else:
                self.mount("--ro-bind", path)

    def _is_linked(self, path: Path) -> bool:
        mounts = (self._mounts.get(each) for each in (path, *path.parents))
        return any(mount and mount[0] == "--symlink" for mount in mounts)

    def overlay(self, path: Path) -> None:
        """Show a folder, and keep what is written to it apart until the command ends."""
        works = programs.can_overlay(self._bwrap, str(path))
        self.mount("overlay" if works else "--ro-bind", path)

    def blank(self, path: Path) -> Path:
        """Show a new folder, which is gone when the command ends. Returns where it really is."""
        (folder := self._scratch / str(next(self._numbers))).mkdir()
        self.mount("--bind", path, folder)
        return folder

    def write(self, path: Path, content: str | Path) -> None:
        """Show a file with this text, or a copy of another. In a blank folder, it can change."""
        file = self.source(path)
        if not (file and file.is_relative_to(self._scratch)) or path in self._mounts:
            file = self._scratch / str(next(self._numbers))
            self.mount("--ro-bind", path, file)
        file.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copy2(content, file)
        else:
            file.write_text(content, errors="surrogateescape")

    def hide(self, paths: Iterable[Path]) -> None:
        """Make files and folders look empty, under every name that they are shown by."""
        shown = {path: real.resolve() for path, (_, real) in self._mounts.items() if real}
        for hidden in paths:
            aliases = {
                path / hidden.relative_to(real)
                for path, real in shown.items()
                if path != real and hidden.is_relative_to(real) and self.shows(path)
            }
            for path in filter(self.shows, {hidden, *aliases}):
                if os.path.isdir(hidden):
                    self.mount("--tmpfs", path)
                elif os.path.exists(hidden):
                    (empty := self._scratch / str(next(self._numbers))).touch()
                    self.mount("--ro-bind", path, empty)

    def fill(self, hidden: Path, text: str) -> None:
        """Put text in the empty file that stands in for a hidden one."""
        if (file := self.source(hidden)) and file.parent == self._scratch:
            file.write_text(text)

    def replace(self, path: Path, stand_in: Path, borrowed: Iterable[str]) -> None:
        """Show another folder at a path. The `borrowed` entries stay as they were shown."""
        for name in borrowed:
            self._mounts.setdefault(path / name, ("--bind", path / name))
        self.mount("--bind", path, stand_in)

    def source(self, path: Path) -> Path | None:
        """The machine's path that is shown at this one."""
        for above in (path, *path.parents):
            if above in self._mounts:
                real = self._mounts[above][1]
                return real and real / path.relative_to(above)
        return None

    def shows(self, path: Path) -> bool:
        """Whether the path is the machine's own, and not a stand-in or nothing."""
        return self.source(path) == path

    def has(self, path: Path) -> bool:
        """Whether something is mounted at the path, or in it."""
        return any(each.is_relative_to(path) for each in self._mounts)

    def is_writable(self, path: Path) -> bool:
        above = next((each for each in (path, *path.parents) if each in self._mounts), None)
        return not above or self._mounts[above][0] != "--ro-bind"

    def words(self) -> list[str]:
        words: list[object] = []
        for path, (how, source) in sorted(self._mounts.items()):
            self._clear_way(path)
            if how == "overlay":
                words += ["--overlay-src", source, "--tmp-overlay", path]
            elif how.endswith("bind"):  # it may be gone by now
                words += [f"{how}-try", source, path]
            else:
                words += filter(None, [how, source, path])
        return list(map(str, words))

    def _clear_way(self, path: Path) -> None:
        """An earlier command may have left a link in a folder of its own, to mislead a mount."""
        above = next((each for each in path.parents if each in self._mounts), None)
        if above and self._mounts[above][0] == "--bind" and (real := self.source(above)) != above:
            for part in path.relative_to(above).parts:
                if real and (real := real / part).is_symlink():
                    real.unlink()
