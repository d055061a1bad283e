"""Following a cell's statements.

The text is parsed, and is never compiled to bytecode or executed.
"""

import ast
import textwrap
import warnings
from collections.abc import Sequence

from reframe_env.dialects.rivals.python.expressions import Expressions, named
from reframe_env.dialects.rivals.python.library import Workspace
from reframe_env.dialects.rivals.python.values import bounded, unreadable
from reframe_env.rules.attempt import Refusal

MAX_CHARS = 16384
MAX_NODES = 512
MAX_DEPTH = 32
MAX_STATEMENTS = 64


def read_cell(code: str, workspace: Workspace) -> None:
    """Leave in `workspace` what running `code` would, or raise a `Refusal`.

    Any text at all is safe.
    """
    statements = _parse(code)
    workspace.printed = ""
    workspace.written = []
    workspace.figure = []
    workspace.shown = []
    reader = _Reader(workspace)
    try:
        reader.follow(statements)
    except Refusal as refusal:
        raise Refusal(refusal.code, f"Line {reader.line}: {refusal.reason}") from None
    except (TypeError, ValueError, ArithmeticError, LookupError) as error:
        raise unreadable(
            f"Line {reader.line} cannot be worked out ({type(error).__name__})"
        ) from None


def _parse(code: str) -> list[ast.stmt]:
    if len(code) > MAX_CHARS:
        raise unreadable(f"The code is over {MAX_CHARS} characters long")
    try:
        with warnings.catch_warnings(action="ignore"):  # as of an unknown escape in a string
            tree = ast.parse(textwrap.dedent(code).strip())
    # The last two are the parser's ways to refuse deep nesting.
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise unreadable("The code is not valid Python") from None
    if len(tree.body) > MAX_STATEMENTS:
        raise unreadable(f"The code has over {MAX_STATEMENTS} statements")
    nodes: list[tuple[ast.AST, int]] = [(tree, 0)]
    for node, depth in nodes:
        nodes += [
            (child, depth + 1)
            for child in ast.iter_child_nodes(node)
            if child._fields or child._attributes
        ]
        if len(nodes) > MAX_NODES or depth > MAX_DEPTH:
            raise unreadable(
                f"The code's syntax tree has over {MAX_NODES} nodes or {MAX_DEPTH} levels"
            )
    return tree.body


class _Reader(Expressions):
    line = 1

    def follow(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self.line = statement.lineno
            self._follow(statement)

    def _follow(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr():
                self.value(node.value)
            case ast.Assign(
                targets=[ast.Name(id="image_path")], value=ast.Constant(value=str(path))
            ) if self.workspace.lenient:
                # Thyme makes up this path, and its own sandbox puts the input's in its place.
                self.variables["image_path"] = self.workspace.input_path(bounded(path))
            case ast.Assign():
                value = self.value(node.value)
                for target in node.targets:
                    self.assign(target, value)
            case ast.AugAssign():
                self.assign(node.target, self.value(ast.BinOp(node.target, node.op, node.value)))
            case ast.Import():
                for alias in node.names:
                    package = alias.name.partition(".")[0]
                    if alias.asname:
                        self.variables[alias.asname] = named(alias.name)
                    else:
                        self.variables[package] = named(package)
            case ast.ImportFrom():
                for alias in node.names:
                    self.variables[alias.asname or alias.name] = named(
                        f"{node.module}.{alias.name}"
                    )
            case ast.If():
                self.follow(node.body if self.value(node.test) else node.orelse)
            case ast.For():
                for _ in self.loop(node.target, node.iter):
                    self.follow(node.body)
                self.follow(node.orelse)
            case ast.With():
                for item in node.items:
                    value = self.value(item.context_expr)
                    if item.optional_vars:
                        self.assign(item.optional_vars, value)
                self.follow(node.body)
            case ast.Try():  # a failure fails the cell, so no handler is ever reached
                self.follow([*node.body, *node.orelse, *node.finalbody])
            case ast.Assert() if self.value(node.test):
                pass
            case ast.Assert() | ast.Raise():
                raise Refusal("code_raised", "The code raised an error. Check its conditions.")
            case ast.Pass():
                pass
            case _:
                raise unreadable(f"A statement of the kind {type(node).__name__} is not supported")
