"""What each known coding agent keeps in the home folder, and how a sandbox shows that.

The agent gets folders of its own in place of the user's, which keep its sessions between turns.
Its settings are laid into them for each turn, and no change to those reaches the user's.
"""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ...workspace.sandbox.mounts import own_folder
from ...workspace.sandbox.toolchains import in_home
from ...workspace.workspace import Workspace
from .sign_in import SignIn


@dataclass(frozen=True)
class Home:
    """An agent's files, by their paths in the home folder."""

    programs: str
    """The names that start it."""
    folders: str
    """Where it writes. The first one holds the files of `sign_in`."""
    sign_in: str
    settings: str
    variables: str
    """How the names of its variables start. It gets those even if they look like secrets."""
    installed: str = ""

    def kept(self, workspace: Workspace) -> dict[Path, Path]:
        """Each of its folders, and the one that stands in for that."""
        return {
            in_home(name): own_folder(workspace.folder, workspace.worktree, _suffix(name))
            for name in self.folders.split()
        }

    def sign_ins(self, workspace: Workspace) -> list[SignIn]:
        real, ours = next(iter(self.kept(workspace).items()))
        return [SignIn(real / name, ours / name) for name in self.sign_in.split()]

    def copied(self) -> list[Path]:
        first = self.folders.split()[0]
        return [in_home(os.path.normpath(f"{first}/{name}")) for name in self.settings.split()]

    def readable(self) -> list[Path]:
        return [in_home(name) for name in self.installed.split()]

    def env(self) -> dict[str, str]:
        starts = tuple(self.variables.split())
        return {name: value for name, value in os.environ.items() if name.startswith(starts)}


HOMES = (
    Home(
        programs="claude claude-agent-acp claude-code-acp",
        folders=".claude",
        sign_in=".credentials.json",
        settings="""../.claude.json .claude.json settings.json CLAUDE.md agents commands hooks
            output-styles plugins rules skills""",
        variables="CLAUDE_ ANTHROPIC_ MAX_THINKING_TOKENS MAX_MCP_OUTPUT_TOKENS",
        installed=".local/share/claude .claude/local",
    ),
    Home(
        programs="codex codex-acp",
        folders=".codex",
        sign_in="auth.json",
        settings="config.toml .env AGENTS.md prompts rules skills",
        variables="CODEX_ OPENAI_",
    ),
    Home(
        programs="gemini",
        folders=".gemini",
        sign_in="oauth_creds.json",
        settings="""settings.json .env GEMINI.md google_accounts.json installation_id commands
            extensions policies skills""",
        variables="GEMINI_ GOOGLE_API_KEY GOOGLE_GEMINI_",
    ),
    Home(
        programs="opencode",
        folders=".local/share/opencode .local/state/opencode",
        sign_in="auth.json",
        settings="../../../.config/opencode ../../state/opencode/model.json",
        variables="OPENCODE_",
        installed=".opencode/bin",
    ),
)


def named_in(command: str) -> list[Home]:
    """The agents whose programs the user's command names."""
    words = {os.path.basename(word) for word in re.findall(r"[\w./~-]+", command)}
    return [home for home in HOMES if words.intersection(home.programs.split())]


def _suffix(folder: str) -> str:
    return re.sub(r"\W+", "-", folder)
