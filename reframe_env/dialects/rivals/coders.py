"""Thyme and DeepEyesV2, which write Python.

It is read for the crops that it asks for, and never executed.
"""

import posixpath
import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from reframe_env.dialects.rivals.python.library import Workspace
from reframe_env.dialects.rivals.python.reader import read_cell
from reframe_env.dialects.rivals.python.values import Image
from reframe_env.dialects.rivals.regions import Region, cut
from reframe_env.dialects.rivals.rival import Fields, Rival
from reframe_env.rules.attempt import Attempt, Call, Picture, Refusal
from reframe_env.rules.state import Episode


class Coder(Rival):
    """An agent that writes cells. Their variables and files last, unless the cell fails.

    Attributes:
        keeps_size: Whether a picture is shown at the size that the code gave it.
    """

    keeps_size: bool

    @abstractmethod
    def workspace(self, episode: Episode) -> Workspace:
        """Return what the first cell starts with."""

    @abstractmethod
    def returned(self, workspace: Workspace) -> list[Region]:
        """Return the pictures that the latest cell hands back."""

    def run(self, tag: str, body: str, episode: Episode) -> Attempt:
        if tag != "code":
            raise Refusal(
                "unknown_tool", "No search or other tool is offered here. Write Python in <code>."
            )
        code = _unfenced(body)
        workspace = self.workspace(episode)
        for earlier in episode.attempts:
            if earlier.error is None and "code" in earlier.call.arguments:
                read_cell(earlier.call.arguments["code"], workspace)
        read_cell(code, workspace)
        regions = self.returned(workspace)
        attempt = Attempt(Call("code", {}))
        if regions:
            attempt = cut(episode, regions, keep_size=self.keeps_size)
        call = Call(attempt.call.name, {**attempt.call.arguments, "code": code})
        return replace(attempt, call=call, output=workspace.printed.rstrip("\n"))


class Thyme(Coder):
    """Thyme's dialect. The inputs are files.

    A picture comes back, within the same message, if it is saved and its path printed.
    """

    name = "thyme"
    tags = ("code",)
    stop = ("</code>", "</answer>")
    result_role = "assistant"
    keeps_size = True

    def workspace(self, episode: Episode) -> Workspace:
        paths = self._paths(episode)
        inputs = dict(zip(paths, self.inputs(episode), strict=True))
        workspace = Workspace({"image_path": paths[0]}, inputs=inputs)
        if self.settings.lenient_rivals:
            workspace.lenient = True
            workspace.variables["temp_output_dir"] = "/mnt/data/temp_processed_images/"
        return workspace

    def returned(self, workspace: Workspace) -> list[Region]:
        printed = workspace.printed
        places = {path: printed.find(path) for path in workspace.saved if path in printed}
        if workspace.lenient and not places:
            # Its own sandbox also takes a file's bare name, or the variable processed_path.
            for path in workspace.written:
                named = re.search(rf"(?<![\w.-]){re.escape(posixpath.basename(path))}", printed)
                if named:
                    places[path] = named.start()
                elif path == workspace.variables.get("processed_path"):
                    places[path] = len(printed)
        return [workspace.saved[path] for path in sorted(places, key=places.__getitem__)]

    def split_logged(self, text: str) -> list[str]:
        """Its logs hold a whole episode as one message, with each result after its cell."""
        first, *others = text.split("<sandbox_output>")
        *earlier, last = [first, *(rest.rpartition("</sandbox_output>")[2] for rest in others)]
        return [*earlier, *super().split_logged(last)]

    def spell(self, pictures: Sequence[Picture], episode: Episode) -> str:
        lines = [
            "from PIL import Image",
            f'image = Image.open("{self._paths(episode)[pictures[0].root - 1]}")',
        ]
        for number, picture in enumerate(pictures, 1):
            path = f'"/mnt/data/crop_{number}.png"'
            lines += [f"image.crop({picture.view.pixel_box}).save({path})", f"print({path})"]
        return _fenced(lines)

    def fields(self, episode: Episode) -> Fields:
        paths = self._paths(episode)
        sizes = ["{}x{}".format(*source.size) for source in episode.sample.sources]
        if episode.sample.modality == "video":
            return {"files": self.say("frame_files", first=paths[0], last=paths[-1], size=sizes[0])}
        return {
            "files": "\n".join(
                self.say("file", path=p, size=s) for p, s in zip(paths, sizes, strict=True)
            )
        }

    def _paths(self, episode: Episode) -> list[str]:
        numbers = range(1, len(episode.sample.sources) + 1)
        if episode.sample.modality == "video":
            return [f"/mnt/data/frame_{number:02}.png" for number in numbers]
        if len(numbers) > 1:
            return [f"/mnt/data/image_{number}.png" for number in numbers]
        return ["/mnt/data/vstar.png" if self.in_study else "/mnt/data/image.png"]


class DeepEyesV2(Coder):
    """DeepEyesV2's dialect. The inputs are a notebook's variables, at the size shown.

    What is displayed comes back.
    """

    name = "deepeyes-v2"
    tags = ("code", "tool_call")
    stop = ("</code>", "</tool_call>")
    sees_resized = True
    keeps_size = False

    def workspace(self, episode: Episode) -> Workspace:
        return Workspace(
            {f"image_{region.root}": Image(region) for region in self.inputs(episode)},
            writable=False,
            lenient=self.settings.lenient_rivals,
        )

    def returned(self, workspace: Workspace) -> list[Region]:
        return workspace.shown

    def spell(self, pictures: Sequence[Picture], episode: Episode) -> str:
        lines = ["import matplotlib.pyplot as plt"]
        target = self.inputs(episode)[pictures[0].root - 1]
        for picture in pictures:
            lines += [
                f"plt.imshow(image_{target.root}.crop({target.locate(picture.view.pixel_box)}))",
                "plt.show()",
            ]
        return _fenced(lines)


def _fenced(lines: Sequence[str]) -> str:
    return "\n".join(["<code>", "```python", *lines, "```", "</code>"])


def _unfenced(body: str) -> str:
    _, fence, rest = body.partition("```")
    return rest.partition("```")[0].removeprefix("python").removeprefix("py") if fence else body
