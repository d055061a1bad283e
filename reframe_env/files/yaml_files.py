"""Reading and writing YAML 1.2, in which `1e-6` is a number and `no` and `1:30` are text."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, ScalarNode
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.representer import SafeRepresenter

from reframe_env.errors import InputError, error_context
from reframe_env.files.backslashes import refuse_lost_backslash
from reframe_env.files.text import MAX_YAML_BYTES, read_text

_TEXT = "tag:yaml.org,2002:str"
# As a number or a date these would lose their spelling, and `out: 1.10` names a folder. A setting
# that wants a number reads the text as one.
_SPELLED = re.compile(r"0\d+|\d+\.\d+0|\d{4}-\d\d?-\d\d?\b.*")
# Text copied from a web page has no-break spaces where it is indented and after its keys.
_LINE_START = re.compile(r"^[ \xa0]*([\w.-]+:[ \xa0]+)?", re.MULTILINE)


class _Constructor(SafeConstructor):
    def construct_document(self, node: Any) -> Any:
        if isinstance(node, MappingNode):
            for _, value in node.value:
                if isinstance(value, ScalarNode) and _SPELLED.fullmatch(value.value):
                    value.tag = _TEXT
        return super().construct_document(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        """Leave out a key with nothing after it, such as a section that is commented out."""
        if isinstance(node, MappingNode):
            node.value = [(key, value) for key, value in node.value if not _is_empty(value)]
        return super().construct_mapping(node, deep)

    def construct_scalar(self, node: Any) -> Any:
        text = super().construct_scalar(node)
        if node.style == '"':
            refuse_lost_backslash(text, f"line {node.start_mark.line + 1}")
        if node.style is None and re.fullmatch("[\u201c\u2018].*[\u201d\u2019]", text):
            problem = f"{text:.60} has curly quotes, not straight ones"
            raise MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        return text


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.construct_scalar)


class _Representer(SafeRepresenter):
    def represent_float(self, data: float) -> Any:
        """Write 1.0e-06, since readers of YAML 1.1 take 1e-06 for text."""
        node = super().represent_float(data)
        node.value = re.sub(r"^(-?\d+)e", r"\1.0e", node.value)
        return node


_Representer.add_representer(float, _Representer.represent_float)


def _is_empty(node: Any) -> bool:
    return node.value == "" and str(node.tag).endswith(":null")


def parse_yaml(text: str, place: object) -> Any:
    """Return the value that some YAML spells. `place` names it in an error."""
    parser = YAML(typ="safe", pure=True)
    parser.Constructor = _Constructor
    try:
        with error_context(str(place)):
            return parser.load(text)
    except InputError:
        raise
    except RecursionError:
        raise InputError(
            f"{place} is nested too deeply to be settings. Check that it is the right file."
        ) from None
    except Exception as error:  # on a bad tag or version, ruamel raises whatever it runs into
        mark = getattr(error, "problem_mark", None)
        where = f"{place}, line {mark.line + 1}" if mark else place
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise InputError(
            f"{where}: {problem:.200}. Correct the YAML there, and indent with spaces."
        ) from None


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping that a YAML file holds."""
    text = read_text(path, MAX_YAML_BYTES)
    content = parse_yaml(_LINE_START.sub(lambda start: start[0].replace("\xa0", " "), text), path)
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no settings. Write them as `key: value` lines.")
    return content


def yaml_text(keys: Mapping[str, Any]) -> str:
    """Return JSON values as YAML that `read_yaml` reads back, with the keys in their order."""
    writer = YAML(typ="safe", pure=True)
    writer.Representer = _Representer
    writer.default_flow_style = False
    writer.width = MAX_YAML_BYTES
    writer.representer.sort_base_mapping_type_on_output = False
    text = io.StringIO()
    writer.dump(dict(keys), text)
    return text.getvalue()
