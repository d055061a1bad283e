"""The functions and methods that a cell may call.

Each is our own stand-in, and touches no file and no pixel.
"""

import math
import posixpath
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from reframe_env.dialects.rivals.python import pictures
from reframe_env.dialects.rivals.python.pictures import as_image
from reframe_env.dialects.rivals.python.values import (
    MAX_ITEMS,
    Enhancer,
    Image,
    Symbol,
    Unique,
    formatted,
    known,
    unreadable,
)
from reframe_env.dialects.rivals.regions import Region
from reframe_env.rules.attempt import Refusal

MAX_PRINTED = 2048
MAX_FILES = 64
PLOT = "matplotlib.pyplot"
# Short names that need no import, as in the agents' own sandboxes.
PRELOADED = {"np": "numpy", "plt": PLOT, "Image": "PIL.Image"}
CONSTANTS = {
    "math.pi": math.pi,
    "math.e": math.e,
    "numpy.pi": math.pi,
    "os.sep": "/",
    "__name__": "__main__",
    "string.ascii_letters": string.ascii_letters,
    "string.ascii_lowercase": string.ascii_lowercase,
    "string.digits": string.digits,
}
_TEXT_METHODS = (
    *("join", "split", "rsplit", "strip", "lower", "upper"),
    *("startswith", "endswith", "replace"),
)


@dataclass
class Workspace:
    """What cells leave behind. `printed`, `written` and `shown` are the latest cell's.

    Attributes:
        inputs: The files that exist at the start, by path.
        lenient: Whether `lenient_rivals` is on.
        saved: The files that cells have written, if files are `writable`.
        figure: What has been plotted and not yet shown.
        draws: How many random values have been asked for. They are fixed, but differ, so that names
            do not collide.
    """

    variables: dict[str, Any]
    inputs: Mapping[str, Region] = field(default_factory=dict)
    writable: bool = True
    lenient: bool = False
    saved: dict[str, Region] = field(default_factory=dict)
    written: list[str] = field(default_factory=list)
    printed: str = ""
    figure: list[Region] = field(default_factory=list)
    shown: list[Region] = field(default_factory=list)
    draws: int = 0

    def open(self, path: Any, mode: Any = None, *, is_array: bool = False) -> Image:
        region = self.saved.get(path) or self.inputs.get(path)
        if region is None:
            raise Refusal(
                "bad_target",
                f"There is no file {formatted(path)[:100]!r}. Use an image that you were given.",
            )
        return Image(region, is_array, pictures.means_grey(mode))

    def input_path(self, path: str) -> str:
        """Return the input that a made-up path stands for, or `path` if it exists or is unclear."""
        if path in self.inputs or path in self.saved:
            return path
        name = posixpath.basename(path)
        alike = [known for known in self.inputs if posixpath.basename(known) == name]
        candidates = alike or list(self.inputs)
        return candidates[0] if len(candidates) == 1 else path

    def exists(self, path: Any) -> bool:
        folder = posixpath.join(path, "")
        return any(f"{file}/".startswith(folder) for file in (*self.inputs, *self.saved))

    def save(self, path: Any, image: Any, /, *args: Any, **options: Any) -> bool:
        if not self.writable:
            raise Refusal(
                "no_files", "Files cannot be written here. Display a picture with plt.show()."
            )
        if not isinstance(path, str) or not path:
            raise unreadable("A picture is saved to something other than a path")
        self.saved[path] = as_image(image).region
        self.written.append(path)
        if len(self.saved) > MAX_FILES:
            raise unreadable(f"Over {MAX_FILES} files are saved")
        return True

    def print(self, *values: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        self.printed += str.join(sep, map(formatted, values)) + end
        if len(self.printed) > MAX_PRINTED:
            raise unreadable(f"Over {MAX_PRINTED} characters are printed")

    def plot(self, image: Any, cmap: Any = None, interpolation: Any = None) -> None:
        self.figure.append(as_image(image).region)

    def show(self) -> None:
        self.shown = self.shown + self.figure
        self.figure = []

    def display(self, image: Any) -> None:
        self.shown.append(as_image(image).region)

    def draw(self) -> int:
        self.draws += 1
        return self.draws


def call_function(
    workspace: Workspace, name: str, args: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    if workspace.lenient and name in _LENIENT:
        return _LENIENT[name](workspace, *map(known, args))
    if name in _CALCULATIONS:
        return _CALCULATIONS[name](*map(known, args), **known(options))
    if name in _FUNCTIONS:
        return _FUNCTIONS[name](*args, **options)
    if name in _EFFECTS:
        return _EFFECTS[name](workspace, *args, **options)
    if name not in _HARMLESS:
        raise unreadable(f"{name:.60} is not supported")
    # A figure and its axes draw as pyplot itself does.
    return Symbol(PLOT) if name.startswith(PLOT) else None


def call_method(
    workspace: Workspace, owner: Any, name: str, args: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    match owner, name:
        case Image(is_array=False), "crop":
            return pictures.crop(owner, *args, **options)
        case Image(is_array=False), "resize":
            return pictures.resize(owner, *args, **options)
        case Image(is_array=False), "convert":
            return pictures.convert(owner, *args, **options)
        case Image(is_array=False), "save":
            return workspace.save(args[0], owner)
        case Image(is_array=False), "show":
            return workspace.display(owner)
        case Image(), "copy" | "filter" | "astype" | "close":
            return owner
        case Enhancer(), "enhance":
            return owner.image
        case Unique(), "strftime":
            return owner
        case str(), "format":
            return _format(owner, args, options)
        case str(), _ if name in _TEXT_METHODS:
            return getattr(str, name)(owner, *map(known, args))
    raise unreadable(f"The method {name:.60} is not supported")


def _format(template: str, args: Sequence[Any], options: Mapping[str, Any]) -> str:
    text = ""
    unnamed = list(args)
    for literal, name, spec, _ in string.Formatter().parse(template):
        text += literal
        if name is None:
            continue
        if name.isdecimal():
            value = args[int(name)]
        elif name:
            value = options[name]
        else:
            value = unnamed.pop(0)
        text += formatted(value, spec or "")
    return text


def _range(*args: int) -> list[int]:
    return list(range(*args)[: MAX_ITEMS + 1])  # one too many is enough to be refused


def _round(number: float, ndigits: int | None = None) -> float:
    return round(number, ndigits and max(-20, min(20, ndigits)))


def _subplots(nrows: int = 1, ncols: int = 1, *, figsize: Any = None) -> tuple[Symbol, Any]:
    if not 1 <= int(nrows) * int(ncols) <= 8 or min(nrows, ncols) != 1:
        raise unreadable("Only one short row or column of plots is supported")
    count = nrows * ncols
    axes = Symbol(PLOT) if count == 1 else [Symbol(PLOT)] * count
    return Symbol(PLOT), axes


def _unique(workspace: Workspace) -> Unique:
    return Unique(f"{workspace.draw():04x}" * 8)


def _choices(workspace: Workspace, items: Sequence[Any], k: int = 1) -> list[Any]:
    first = workspace.draw()
    return [items[(first + place) % len(items)] for place in _range(k)]


_MATH = (
    *("ceil", "floor", "sqrt", "hypot", "log", "exp"),
    *("sin", "cos", "tan", "atan", "atan2", "degrees", "radians"),
)
_PATHS = ("join", "basename", "dirname", "split", "splitext", "normpath")
_RETOUCHES = (
    "cv2.convertScaleAbs",
    "cv2.equalizeHist",
    "cv2.GaussianBlur",
    "cv2.medianBlur",
    "cv2.detailEnhance",
    "PIL.ImageOps.autocontrast",
    "PIL.ImageOps.equalize",
)
_MAPPED = ("int", "float", "round", "str", "abs")
# Arguments of these must be known in full.
_CALCULATIONS: dict[str, Callable[..., Any]] = {
    **{
        function.__name__: function for function in (int, float, min, max, abs, sum, sorted, divmod)
    },
    **{f"math.{name}": getattr(math, name) for name in _MATH},
    **{f"os.path.{name}": getattr(posixpath, name) for name in _PATHS},
    "str": formatted,
    "round": _round,
    "range": _range,
    "numpy.clip": lambda value, low, high: min(high, max(low, value + 0)),
    "numpy.sqrt": math.sqrt,
    f"{PLOT}.subplots": _subplots,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_RETOUCHES, pictures.retouch),
    **{
        f"PIL.ImageEnhance.{name}": lambda image: Enhancer(as_image(image))
        for name in ("Brightness", "Color", "Contrast", "Sharpness")
    },
    **dict.fromkeys(
        ("numpy.array", "numpy.asarray"),
        lambda image, dtype=None: replace(as_image(image), is_array=True),
    ),
    "PIL.Image.fromarray": lambda image, mode=None: replace(as_image(image), is_array=False),
    "cv2.cvtColor": pictures.convert,
    "cv2.resize": pictures.cv2_resize,
    "len": len,
    "list": list,
    "tuple": tuple,
    "zip": lambda *sequences: list(zip(*sequences, strict=False)),
    "enumerate": lambda items, start=0: list(enumerate(items, start)),
}
_EFFECTS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("cv2.imread", f"{PLOT}.imread"), partial(Workspace.open, is_array=True)),
    **dict.fromkeys(("cv2.imwrite", f"{PLOT}.imsave"), Workspace.save),
    **dict.fromkeys(("os.path.exists", "os.path.isfile"), Workspace.exists),
    **dict.fromkeys(("display", "IPython.display.display"), Workspace.display),
    **dict.fromkeys(("uuid.uuid4", "uuid.uuid1", "datetime.datetime.now"), _unique),
    **dict.fromkeys(("random.choices", "random.sample"), _choices),
    "PIL.Image.open": Workspace.open,
    "print": Workspace.print,
    f"{PLOT}.imshow": Workspace.plot,
    f"{PLOT}.show": Workspace.show,
    f"{PLOT}.close": lambda workspace, which=None: workspace.figure.clear(),
    f"{PLOT}.savefig": lambda workspace, path, **options: workspace.save(
        path, Image(*workspace.figure[-1:])
    ),
    "random.randint": lambda workspace, low, high: low + workspace.draw() % (high - low + 1),
    "random.choice": lambda workspace, items: _choices(workspace, items)[0],
    "time.time": lambda workspace: float(workspace.draw()),
    "map": lambda workspace, function, items: [
        call_function(workspace, _name(function), [i], {}) for i in items
    ],
}
_LENIENT: dict[str, Callable[..., Any]] = {
    "numpy.random.randint": lambda workspace, low, high: low + workspace.draw() % (high - low),
    "math.log2": lambda workspace, number: math.log2(number),
    "math.log10": lambda workspace, number: math.log10(number),
    "math.pow": lambda workspace, base, power: math.pow(base, power),
    "math.asin": lambda workspace, number: math.asin(number),
    "math.acos": lambda workspace, number: math.acos(number),
}
_HARMLESS = {
    *("os.makedirs", "os.mkdir", "random.seed"),
    *(
        f"{PLOT}.{name}"
        for name in ("figure", "subplot", "add_subplot", "gca", "axis", "tight_layout", "grid")
    ),
    *(
        f"{PLOT}.{name}"
        for name in ("title", "set_title", "suptitle", "xlabel", "ylabel", "xticks", "yticks")
    ),
}


def _name(function: Any) -> str:
    if not isinstance(function, Symbol) or function.name not in _MAPPED:
        raise unreadable("map is supported only with int, float, round, str and abs")
    return function.name
