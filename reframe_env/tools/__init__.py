"""The tools that ship, one to a file, and `@tool` for a user's own."""

from reframe_env.rules.toolbox import PRESETS, SHIPPED
from reframe_env.tools.crop import Crop
from reframe_env.tools.rotate import Rotate
from reframe_env.tools.select import Select
from reframe_env.tools.zoom import Zoom

SHIPPED.update({tool.name: tool for tool in (Crop(), Select(), Rotate(), Zoom())})
# The paper's modes.
PRESETS.update(image=(Crop.name,), video=(Select.name,), mix=(Select.name, Crop.name), direct=())
