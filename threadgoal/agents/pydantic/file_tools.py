"""The built-in agent's file tools: the harness's, described briefly, and three more."""

import os
import re
import shutil
from asyncio import to_thread
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from pydantic_ai import RunContext, Tool, ToolFailed
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.toolsets import FunctionToolset
from pydantic_ai_harness import FileSystem

from ...local.home import home
from ...rules.text import counted
from ...workspace.files import refusal, require_present
from ...workspace.folders import SECRET_FILES
from ...workspace.workspace import Workspace
from .compaction import TOOL_OUTPUT
from .editing import NoEdit, edited, numbered

# Every request pays for these, and the harness's own descriptions are three times as long.
# Each has its description and its parameters. Those after a semicolon are optional.
_TOOLS = {
    "read_file": ("Read a file or an image. offset is the first line.", "path; offset limit"),
    "write_file": ("Create a file, or replace all of it.", "path content"),
    "edit_file": (
        "Replace old_text, which must be unique unless replace_all.",
        "path old_text new_text; replace_all",
    ),
    "delete_file": ("Delete a file or a folder.", "path"),
    "move_file": ("Move or rename a file or a folder.", "path new_path"),
    "list_directory": ("List a folder.", "; path"),
    "find_files": ("Find files by a glob such as **/*.py.", "pattern"),
    "search_files": (
        "Search files by regex.",
        "pattern; path include_glob context",
    ),
}
_TYPES = {"offset": "integer", "limit": "integer", "context": "integer", "replace_all": "boolean"}
_MOST_CONTEXT = 20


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
        tools=["read_file", "write_file", "list_directory", "find_files"],
    )
    return [search, rest, _Files(owner)]


@dataclass
class _Files(AbstractCapability[Any]):
    """Adds to the harness's tools, and adapts their calls to the files as they are."""

    workspace: Workspace

    def get_toolset(self) -> FunctionToolset[Any]:
        tools: list[Any] = [self.edit_file, self.delete_file, self.move_file]
        return FunctionToolset([Tool(tool, sequential=True) for tool in tools])

    def edit_file(self, path: str, old_text: str, new_text: str, replace_all: bool = False) -> str:
        if not (target := self.workspace.folder / Path(path).expanduser()).is_file():
            raise ToolFailed(f"File not found: {path}")
        try:
            text, count = edited(
                target.read_bytes().decode(), old_text, new_text, every=replace_all
            )
        except UnicodeDecodeError:
            raise ToolFailed(f"{path} is not UTF-8 text.") from None
        except NoEdit as error:
            raise ToolFailed(str(error)) from None
        target.write_bytes(text.encode())
        return f"Edited {path}, in {counted(count, 'place')}."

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

    async def before_tool_validate(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        """The harness's search has no `context`, so those lines are added to its result."""
        if call.tool_name != "search_files" or "context" not in call.args_as_dict():
            return args
        return {name: value for name, value in call.args_as_dict().items() if name != "context"}

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: Any,
        handler: Any,
    ) -> Any:
        if call.tool_name in ("write_file", "edit_file"):
            self._require_seen(ctx.messages, call)
        result = await handler(args)
        context = str(call.args_as_dict().get("context"))
        if call.tool_name == "search_files" and context.isdecimal() and int(context):
            return await to_thread(self._with_context, result, min(int(context), _MOST_CONTEXT))
        return result

    def _require_seen(self, messages: list[ModelMessage], change: ToolCallPart) -> None:
        """A change that comes in one response with the first read of its file is a guess."""

        def file_of(call: ToolCallPart) -> str:
            return os.path.abspath(self.workspace.folder / str(call.args_as_dict().get("path")))

        *earlier, latest = (x.tool_calls for x in messages if isinstance(x, ModelResponse))
        file, before = file_of(change), takewhile(lambda call: call != change, latest)
        first = next((call for call in before if file_of(call) == file), None)
        if not (first and first.tool_name == "read_file" and os.path.exists(file)):
            return
        if not any(c.tool_name == "read_file" and file_of(c) == file for x in earlier for c in x):
            raise ToolFailed(
                "This was not run, as you sent it before you had seen the file. Now that you "
                "have read it, make the change again, to fit what is there."
            )

    def _with_context(self, matches: str, context: int) -> str:
        shown, files = [], dict[str, list[str]]()
        for line in matches.split("\n"):
            found = re.match(r"(.+?):(\d+):", line)
            if not found or not (file := self.workspace.folder / found[1]).is_file():
                shown.append(line)
            elif not self.workspace.refusal(name := found[1], write=False):
                if name not in files:
                    files[name] = file.read_text(errors="replace").split("\n")
                at = int(found[2]) - 1
                shown += [found[0], numbered(files[name], at - context, at + context + 1)]
        return "\n".join(shown)

    async def before_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, tool_def: ToolDefinition, args: Any
    ) -> Any:
        if call.tool_name not in ("read_file", "write_file", "edit_file"):
            return args
        self._require_allowed(args["path"], write=call.tool_name != "read_file")
        if call.tool_name == "read_file":  # models count from 0, and take a limit of 0 for none
            return {**args, "offset": args.get("offset") or 1, "limit": args.get("limit") or None}
        if call.tool_name == "write_file":
            with suppress(OSError):  # the tool itself says what is wrong with the path
                (self.workspace.folder / args["path"]).parent.mkdir(parents=True, exist_ok=True)
        return args


def _brief(tool: ToolDefinition) -> ToolDefinition:
    description, parameters = _TOOLS[tool.name]
    properties = {
        name: {"type": _TYPES.get(name, "string")} for name in parameters.replace(";", " ").split()
    }
    required = parameters.partition(";")[0].split()
    schema = {"type": "object", "properties": properties, "required": required}
    return replace(tool, description=description, parameters_json_schema=schema, strict=False)
