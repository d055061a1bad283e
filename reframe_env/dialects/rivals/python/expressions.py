"""The values of a cell's expressions. Any kind of node that is not named here is refused."""

import ast
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

from reframe_env.dialects.rivals.python import pictures
from reframe_env.dialects.rivals.python.library import (
    CONSTANTS,
    PRELOADED,
    Workspace,
    call_function,
    call_method,
)
from reframe_env.dialects.rivals.python.values import (
    MAX_TEXT,
    Image,
    Symbol,
    Unique,
    bounded,
    formatted,
    known,
    leaves,
    unreadable,
)

MAX_STEPS = 16384
MAX_LOOP_ITEMS = 32
MAX_ITERATIONS = 64
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}


class Expressions:
    """Works out one cell's values, and counts a step for each, and for each item within it."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.variables = workspace.variables
        self._steps = 0
        self._iterations = 0

    def value(self, node: ast.expr | None) -> Any:
        value = None if node is None else bounded(self._value(node))
        self._steps += len(leaves(value))
        if self._steps > MAX_STEPS:
            raise unreadable(f"The code takes over {MAX_STEPS} steps")
        return value

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.variables[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            for inner, item in zip(target.elts, value, strict=True):
                self.assign(inner, item)
        else:
            raise unreadable("Only variables can be assigned to")

    def loop(self, target: ast.expr, source: ast.expr) -> Iterator[None]:
        """Give `target` each of the items in turn."""
        items = list(self.value(source))
        self._iterations += len(items)
        if len(items) > MAX_LOOP_ITEMS or self._iterations > MAX_ITERATIONS:
            raise unreadable(
                f"A loop has over {MAX_LOOP_ITEMS} items, "
                f"or all have over {MAX_ITERATIONS} together"
            )
        for item in items:
            self.assign(target, item)
            yield

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name(id=name):
                if name in self.variables:
                    return self.variables[name]
                return named(PRELOADED.get(name, name))
            case ast.Tuple():
                return tuple(map(self.value, node.elts))
            case ast.List():
                return list(map(self.value, node.elts))
            case ast.Dict() if None not in node.keys:
                return dict(
                    zip(map(self.value, node.keys), map(self.value, node.values), strict=True)
                )
            case ast.Attribute():
                return _attribute(self.value(node.value), node.attr)
            case ast.Subscript():
                return self._item(self.value(node.value), node.slice)
            case ast.Call():
                return self._call(node)
            case ast.BinOp():
                return _calculate(
                    node.op, known(self.value(node.left)), known(self.value(node.right))
                )
            case ast.UnaryOp(op=ast.Not()):
                return not self.value(node.operand)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd()):
                return _OPERATORS[type(node.op)](known(self.value(node.operand)))
            case ast.BoolOp():
                for operand in node.values[:-1]:
                    value = self.value(operand)
                    if bool(value) == isinstance(node.op, ast.Or):
                        return value
                return self.value(node.values[-1])
            case ast.Compare():
                values = list(map(self.value, (node.left, *node.comparators)))
                return all(map(_compare, node.ops, values, values[1:]))
            case ast.IfExp():
                return self.value(node.body if self.value(node.test) else node.orelse)
            case ast.JoinedStr():
                return "".join(map(self.value, node.values))
            case ast.FormattedValue():
                return formatted(self.value(node.value), self.value(node.format_spec) or "")
            case ast.ListComp(generators=[source]) | ast.GeneratorExp(generators=[source]):
                outer = dict(self.variables)
                rounds = self.loop(source.target, source.iter)
                items = [self.value(node.elt) for _ in rounds if all(map(self.value, source.ifs))]
                # A comprehension's variable hides an outer one only within it.
                self.variables.update(outer)
                return items
        raise unreadable(f"An expression of the kind {type(node).__name__} is not supported")

    def _item(self, owner: Any, node: ast.expr) -> Any:
        index = (
            tuple(map(self._index, node.elts)) if isinstance(node, ast.Tuple) else self._index(node)
        )
        return pictures.sliced(owner, index) if isinstance(owner, Image) else owner[index]

    def _index(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Slice):
            return slice(self.value(node.lower), self.value(node.upper), self.value(node.step))
        return self.value(node)

    def _call(self, node: ast.Call) -> Any:
        method = node.func if isinstance(node.func, ast.Attribute) else None
        owner = self.value(method.value if method else node.func)
        args = list(map(self.value, node.args))
        options = {keyword.arg or "**": self.value(keyword.value) for keyword in node.keywords}
        if isinstance(owner, Symbol):
            return call_function(
                self.workspace,
                f"{owner.name}.{method.attr}" if method else owner.name,
                args,
                options,
            )
        if method is None:
            raise unreadable("Something other than a function is called")
        if isinstance(owner, list) and method.attr == "append":
            (item,) = args
            # Values never change, so every name of the list is bound to a longer copy.
            longer = bounded([*owner, item])
            self.assign(method.value, longer)
            self.variables.update(
                {name: longer for name, value in self.variables.items() if value is owner}
            )
            return None
        return call_method(self.workspace, owner, method.attr, args, options)


def named(name: str) -> Any:
    return CONSTANTS.get(name, Symbol(name))


def _attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Symbol):
        return named(f"{owner.name}.{name}")
    if isinstance(owner, Image):
        return pictures.measure(owner, name)
    if isinstance(owner, Unique) and name == "hex":
        return owner
    raise unreadable(f"The attribute {name:.60} is not supported")


def _calculate(op: ast.operator, left: Any, right: Any) -> Any:
    numbers = [value for value in (left, right) if isinstance(value, int | float)]
    repeats = isinstance(op, ast.Mult) and len(numbers) == 1 and numbers[0] <= MAX_TEXT
    if type(op) not in _OPERATORS or not (len(numbers) == 2 or repeats or isinstance(op, ast.Add)):
        raise unreadable(f"The operation {type(op).__name__} is not supported on these values")
    result = _OPERATORS[type(op)](left, right)
    # math.pow cannot take long, but gives a float where Python's own power gives an integer.
    if isinstance(op, ast.Pow) and type(left) is type(right) is int and right >= 0:
        return round(result)
    return result


def _compare(op: ast.cmpop, left: Any, right: Any) -> bool:
    if isinstance(op, ast.Is | ast.IsNot):
        if right is not None or isinstance(left, Symbol):
            raise unreadable("`is` is supported only between a known value and None")
        return (left is None) == isinstance(op, ast.Is)
    return _OPERATORS[type(op)](known(left), known(right))
