"""The built-in agent's file tools: the harness's, described briefly, plus delete and move."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic_ai import RunContext, Tool, ToolFailed
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import FunctionToolset
from pydantic_ai_harness import FileSystem

from ...local.home import home
from ...workspace.files import refusal, require_present
from ...workspace.folders import SECRET_FILES
from ...workspace.workspace import Workspace
from .compaction import TOOL_OUTPUT

# Every request pays for these, and the harness's own descriptions are three times as long.
# Each has its description and its parameters. Those after a semicolon are optional.
_TOOLS = {
    "read_file": ("Read a file or an image. offset is the first line.", "path; offset limit"),
    "write_file": ("Create a file, or replace all of it.", "path content"),
    "edit_file": (
        "Replace old_text, which must be in the file exactly once.",
        "path old_text new_text",
    ),
    "delete_file": ("Delete a file or a folder.", "path"),
    "move_file": ("Move or rename a file or a folder.", "path new_path"),
    "list_directory": ("List a folder.", "; path"),
    "find_files": ("Find files by a glob such as **/*.py.", "pattern"),
    "search_files": ("Search the text of files by regex.", "pattern; path include_glob"),
}


def file_tools(owner: Workspace) -> list[AbstractCapability[Any]]:
    workspace = owner.folder
    denied = [f"**/{name}" for name in SECRET_FILES]
    if home().is_relative_to(workspace):  # or the model could rewrite its own saved check
        denied.append(home().relative_to(workspace).as_posix())
    # A search opens files that its call does not name, so the harness has to pass over the secret
    # ones. The other calls are checked by path, which lets a template such as .env.example through.
    search = FileSystem[Any](workspace, denied_patterns=denied, tools=["search_files"], id="search")
    rest = FileSystem[Any](
        workspace,
        read_only_patterns=(),
        max_read_chars=TOOL_OUTPUT,
        content_hashes=False,
        tools=["read_file", "write_file", "edit_file", "list_directory", "find_files"],
    )
    return [search, rest, _Files(owner)]


@dataclass
class _Files(AbstractCapability[Any]):
    """Adds to the harness's tools, and adapts their calls to the files as they are."""

    workspace: Workspace

    def get_toolset(self) -> FunctionToolset[Any]:
        tools = (self.delete_file, self.move_file)
        return FunctionToolset([Tool(tool, sequential=True) for tool in tools])

    def delete_file(self, path: str) -> str:
        target = self._changeable(path)
        if target.is_dir() and not target.is_symlink():
            shutil.rmtree(target)
        else:
            target.unlink()
        return f"Deleted {path}."

    def move_file(self, path: str, new_path: str) -> str:
        source, target = self._changeable(path), self.workspace.folder / new_path
        self._require_allowed(new_path)
        if target.exists() or target.is_symlink():
            raise ToolFailed(f"{new_path} exists. Delete it first, or give the whole new path.")
        target.parent.mkdir(parents=True, exist_ok=True)
        source.rename(target)
        return f"Moved {path} to {new_path}."

    def _changeable(self, path: str) -> Path:
        """A path that exists, and that neither is nor holds anything protected."""
        target = self.workspace.folder / path
        if target.resolve() == self.workspace.folder:
            raise ToolFailed("That is the workspace itself. Name something in it.")
        # A link is changed where it lies.
        if cause := refusal(self.workspace.folder, str(Path(path).parent), write=True):
            raise ToolFailed(cause)
        self._require_allowed(path)
        if not (target.exists() or target.is_symlink()):
            raise ToolFailed(f"Path not found: {path}")
        return target

    def _require_allowed(self, path: str, *, write: bool = True) -> None:
        if cause := self.workspace.refusal(path, write=write):
            raise ToolFailed(cause)

    async def prepare_tools(
        self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]
    ) -> list[ToolDefinition]:
        require_present(self.workspace.folder)  # this runs before each request
        return [_brief(tool) if tool.name in _TOOLS else tool for tool in tool_defs]

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        if call.tool_name not in ("read_file", "write_file", "edit_file"):
            return args
        self._require_allowed(args["path"], write=call.tool_name != "read_file")
        if call.tool_name == "read_file":  # models count from 0, and take a limit of 0 for none
            return {**args, "offset": args.get("offset") or 1, "limit": args.get("limit") or None}
        target = self.workspace.folder / args["path"]
        with suppress(OSError):  # the tool itself says what is wrong with the path
            if call.tool_name == "write_file":
                target.parent.mkdir(parents=True, exist_ok=True)
            elif target.is_file():
                return _with_line_ends_of(target.read_bytes(), args)
        return args


def _with_line_ends_of(file: bytes, edit: dict[str, Any]) -> dict[str, Any]:
    """Models write LF whatever the file has."""
    old, new = edit.get("old_text"), edit.get("new_text")
    if old is None or new is None or b"\r\n" not in file:
        return edit
    old, new = (text.replace("\r\n", "\n").replace("\n", "\r\n") for text in (old, new))
    return {**edit, "old_text": old, "new_text": new} if old.encode() in file else edit


def _brief(tool: ToolDefinition) -> ToolDefinition:
    description, parameters = _TOOLS[tool.name]
    properties = {
        name: {"type": "integer" if name in ("offset", "limit") else "string"}
        for name in parameters.replace(";", " ").split()
    }
    required = parameters.partition(";")[0].split()
    schema = {"type": "object", "properties": properties, "required": required}
    return replace(tool, description=description, parameters_json_schema=schema, strict=False)
