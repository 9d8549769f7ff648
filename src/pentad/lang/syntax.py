"""Reads a function's source, and compiles its expressions so that Python can evaluate them on run-time values.

Operators need no help. `and`, `or`, `not`, chained comparisons and conditional expressions ask for a truth
value, which Python does not let a class answer with anything but a bool, so they become calls. The same
holds for what `int`, `float` and `bool` return.
"""

import ast
import inspect
from collections.abc import Callable, Iterable
from functools import cache
from types import CodeType
from typing import Any

from pentad.errors import KernelError

# The names under which the rewritten code finds its helpers.
AND, OR, NOT, CHOOSE = "__pentad_and", "__pentad_or", "__pentad_not", "__pentad_choose"
CHAIN, REFUSE, ASSIGNED = "__pentad_chain", "__pentad_refuse", "__pentad_assigned"
CONVERSION = "__pentad_conversion"


class Source:
    """A function's statements, with the line numbers that they have in its file."""

    def __init__(self, code: CodeType) -> None:
        try:
            lines, first = inspect.getsourcelines(code)
        except OSError:
            raise KernelError(
                f"The source of {code.co_name} cannot be read. Define kernels in a file or a notebook."
            ) from None
        if code.co_name == "<lambda>":
            raise KernelError("A kernel or helper is a function written with def, not a lambda.")
        # Under an `if`, an indented function parses as it stands, whatever its strings hold.
        nested = lines[0][0] in " \t"
        module = ast.parse("if 1:\n" * nested + "".join(lines))
        ast.increment_lineno(module, first - 1 - nested)
        definition = module.body[0].body[0] if isinstance(module.body[0], ast.If) else module.body[0]
        if not isinstance(definition, ast.FunctionDef):
            raise KernelError(f"{code.co_name} must be a function written with def.")
        if code.co_flags & inspect.CO_GENERATOR:
            raise KernelError(f"{code.co_name} cannot use yield: a kernel is not a generator.")
        self.file = code.co_filename
        self.body: list[ast.stmt] = [_Rewriter().visit(statement) for statement in definition.body]
        self._compiled: dict[ast.AST, CodeType] = {}

    def compiled(self, node: ast.expr | ast.stmt) -> CodeType:
        """Code that evaluates an expression, runs a statement, or assigns ASSIGNED to a target."""
        if node not in self._compiled:
            tree: ast.Module | ast.Expression
            if isinstance(node, ast.stmt):
                tree = ast.Module([node], [])
            elif isinstance(getattr(node, "ctx", None), ast.Store):
                tree = ast.Module([ast.copy_location(ast.Assign([node], ast.Name(ASSIGNED, ast.Load())), node)], [])
            else:
                tree = ast.Expression(node)
            mode = "exec" if isinstance(tree, ast.Module) else "eval"
            self._compiled[node] = compile(ast.fix_missing_locations(tree), self.file, mode)
        return self._compiled[node]


@cache
def _source(code: CodeType, file: str) -> Source:
    return Source(code)


def source_of(function: Callable[..., Any]) -> Source:
    return _source(function.__code__, function.__code__.co_filename)  # Equal code may come from two files.


def read_source(function: Callable[..., Any]) -> None:
    """Reads it when it is defined: by the first launch, its file may have been edited."""
    if not inspect.isfunction(function):
        raise KernelError(f"A kernel or helper is a function written with def, not {function!r}.")
    if not (function.__module__ or "").startswith("pentad."):  # Reading all of ours would slow down the import.
        source_of(function)


def assigned_names(statements: Iterable[ast.AST]) -> set[str]:
    """The variables that `statements` may bind. A comprehension's or inner function's own do not count."""
    return {name for statement in statements for name in _assigned_in(statement)}


@cache
def _assigned_in(statement: ast.AST) -> set[str]:
    names, pending = set(), [statement]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif not isinstance(node, ast.comprehension | ast.Lambda):
            pending += ast.iter_child_nodes(node)
    return names


@cache
def can_return(loop: ast.For | ast.While) -> bool:
    return any(isinstance(inner, ast.Return) for inner in ast.walk(loop))


@cache
def can_leave(loop: ast.For | ast.While) -> bool:
    """Whether the loop holds a `break` of its own, or a `return`."""
    pending: list[tuple[ast.AST, bool]] = [(statement, True) for statement in loop.body]
    while pending:
        node, own = pending.pop()
        if isinstance(node, ast.Return) or (own and isinstance(node, ast.Break)):
            return True
        if not isinstance(node, ast.FunctionDef):
            pending += [
                (child, own and not isinstance(node, ast.For | ast.While)) for child in ast.iter_child_nodes(node)
            ]
    return False


def _call(name: str, at: ast.expr, *arguments: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), list(arguments), []), at)


def _delayed(body: ast.expr, *parameters: str) -> ast.expr:
    signature = ast.arguments([], [ast.arg(name) for name in parameters], None, [], [], None, [])
    return ast.copy_location(ast.Lambda(signature, body), body)


class _Rewriter(ast.NodeTransformer):
    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        self.generic_visit(node)
        result = node.values[-1]
        for value in reversed(node.values[:-1]):
            result = _call(AND if isinstance(node.op, ast.And) else OR, node, value, _delayed(result))
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        return _call(NOT, node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        self.generic_visit(node)
        return _call(CHOOSE, node, node.test, _delayed(node.body), _delayed(node.orelse))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if len(node.ops) == 1:
            return node
        links = []
        for op, right in zip(node.ops, node.comparators, strict=True):
            test = ast.Compare(ast.Name("a", ast.Load()), [op], [ast.Name("b", ast.Load())])
            links += [_delayed(ast.copy_location(test, node), "a", "b"), _delayed(right)]
        return _call(CHAIN, node, node.left, *links)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.func, ast.Name) and node.func.id in ("int", "float", "bool"):
            node.func = _call(CONVERSION, node, node.func)
        return node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.expr:
        # Inside one of the lambdas above it would bind the wrong variable.
        return _call(REFUSE, node, ast.Constant("`:=` cannot be used in a kernel. Assign on a line of its own."))
