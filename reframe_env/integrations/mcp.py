"""Our tools, on a folder of media, for any client of the Model Context Protocol."""

import json
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any

import anyio
import mcp_types as types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from pydantic import BaseModel, Field, ValidationError

from reframe_env.errors import InputError, explain
from reframe_env.integrations.media_folder import MediaFolder
from reframe_env.integrations.session import Content, Session, as_base64, function_schema, make_task
from reframe_env.rules.toolbox import SHIPPED
from reframe_env.rules.tools import known

# Nobody is being trained or scored, so calls are plenty. Clients take only so many pictures.
DEFAULTS = {"tools": list(SHIPPED), "max_calls": 64, "video_frames": 16, "true_times": True}
_NAMES_A_PAGE = 200
_JPEG_QUALITY = 90  # a photograph as PNG is past many clients' limit for a result
_INSTRUCTIONS = (
    "Look closely at images and videos. Find a file with list_media and show it with open_media. "
    "The other tools then work on that file, at its full resolution."
)


class _ListMedia(BaseModel, extra="forbid"):
    """List the images, videos and folders that can be opened."""

    folder: str = Field(default="", description="A folder from an earlier list.")
    skip: int = Field(default=0, ge=0, description="How many names to pass over.")


class _OpenMedia(BaseModel, extra="forbid"):
    """Show an image or a video's frames, in place of any that was open. Numbers start again."""

    name: str = Field(description="A name from list_media.")
    question: str = Field(default="", description="What you want to find out.")


class _CloseMedia(BaseModel, extra="forbid"):
    """Close the file, and list where you looked, in its own pixels and seconds."""


def make_server(folder: str | os.PathLike[str], **options: Any) -> Server[Any]:
    """Return a server for one client. `options` are those of `gym.make`, such as `tools`."""
    viewer = _Viewer(MediaFolder(folder), DEFAULTS | options)

    async def list_tools(context: Any, parameters: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=viewer.tools())

    async def call_tool(context: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        return await anyio.to_thread.run_sync(viewer.call, call.name, call.arguments or {})

    return Server(
        "reframe", instructions=_INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool
    )


def serve_stdio(server: Server[Any]) -> None:
    """Answer on standard input and output until the client closes them."""

    async def serve() -> None:
        async with stdio_server() as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    anyio.run(serve)


class _Viewer:
    """The file that is open, as an episode."""

    def __init__(self, folder: MediaFolder, options: Mapping[str, Any]) -> None:
        self.folder = folder
        self.task = make_task(None, options)
        self.offered = known(self.task.settings)
        self.session: Session | None = None
        self.lock = threading.Lock()  # a client may send calls together, and pictures are numbered
        self.own: dict[str, tuple[type[BaseModel], Callable[[Any], Content]]] = {
            "list_media": (_ListMedia, self._list),
            "open_media": (_OpenMedia, self._open),
            "close_media": (_CloseMedia, self._close),
        }
        taken = self.offered.keys() & self.own.keys()
        if taken:
            raise InputError(
                f"The server has a tool {min(taken)!r}. Rename yours: @tool(name=...)."
            )

    def tools(self) -> list[types.Tool]:
        schemas = [
            {"name": name, "description": model.__doc__, "parameters": model.model_json_schema()}
            for name, (model, _) in self.own.items()
        ]
        schemas += [function_schema(tool, self.task) for tool in self.offered.values()]
        return [
            types.Tool(name=s["name"], description=s["description"], input_schema=s["parameters"])
            for s in schemas
        ]

    def call(self, name: str, arguments: Mapping[str, Any]) -> types.CallToolResult:
        with self.lock:
            is_error = True
            try:
                content, is_error = self._run(name, arguments)
            except ValidationError as error:
                model, _ = self.own[name]
                content = [explain(error, known=model.model_fields)]
            except InputError as error:
                content = [self.folder.without_root(str(error))]
        return types.CallToolResult(content=list(map(_block, content)), is_error=is_error)

    def _run(self, name: str, arguments: Mapping[str, Any]) -> tuple[Content, bool]:
        if name in self.own:
            model, function = self.own[name]
            return function(model.model_validate(arguments)), False
        session = self._current()
        sample = session.episode.sample
        if not session.episode.calls_left:
            raise InputError("No calls are left on this file. Open it again with open_media.")
        # Pixels are read at each call, and a link may have taken the file's place since.
        if str(self.folder.find(sample.id)) != sample.sources[0].location:
            raise InputError("The file has been replaced. Open it again with open_media.")
        content = session.call(name, arguments)
        return content, session.episode.attempts[-1].error is not None

    def _current(self) -> Session:
        if self.session is None:
            raise InputError("No file is open. Call open_media first.")
        return self.session

    def _list(self, asked: _ListMedia) -> Content:
        names = self.folder.names(asked.folder)
        end = asked.skip + _NAMES_A_PAGE
        lines = names[asked.skip : end] or ["There are no images, videos or folders."]
        if len(names) > end:
            lines.append(f"There are {len(names) - end} more. Give skip={end}.")
        return ["\n".join(lines)]

    def _open(self, asked: _OpenMedia) -> Content:
        self.session = None
        sample = self.folder.sample(asked.name, asked.question, self.task.settings)
        session = Session(self.task, sample)
        width, height = sample.sources[0].size
        tools = ", ".join(session.episode.tools) or "none"
        about = f"This {sample.modality} is {width} x {height} pixels. Its tools: {tools}."
        # How to word an answer is for the client's user to say.
        answer_format = self.task.dialect.say("answer_format").strip()
        rules = session.instructions().replace(answer_format, "").strip()
        content = [f"{about}\n{rules}", *session.question()]
        self.session = session
        return content

    def _close(self, _: _CloseMedia) -> Content:
        episode = self._current().episode
        self.session = None
        looks = [
            {
                "image": picture.id,
                "box_px": picture.view.pixel_box,
                "time_s": picture.view.source.time_s,
            }
            for picture in episode.returned
            if picture.root  # or else a tool drew it
        ]
        return [json.dumps({"name": episode.sample.id, "looks": looks})]


def _block(part: Any) -> Any:
    if isinstance(part, str):
        return types.TextContent(text=part)
    data = as_base64(part, "JPEG", quality=_JPEG_QUALITY, subsampling=0)
    return types.ImageContent(data=data, mime_type="image/jpeg")
