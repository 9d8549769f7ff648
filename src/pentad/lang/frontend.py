"""Compiles a kernel by running it.

Statements are walked here, and expressions are left to Python. Whatever is known stays a Python value, and
an operation on a run-time value emits IR as a side effect. So a branch on a Python value picks its arm now,
and a branch on a run-time value runs both arms, each into a block of its own.
"""

import ast
import builtins
import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from pentad import limits
from pentad.errors import KernelError, PentadError
from pentad.ir.builder import Value, as_value, common_dtype, cursor, where
from pentad.ir.program import Location
from pentad.ir.types import int32, int64
from pentad.lang import flow
from pentad.lang.context import context
from pentad.lang.expressions import HELPERS
from pentad.lang.flow import ANYTHING, Variables, truth
from pentad.lang.mutation import read_by, unchanged
from pentad.lang.printing import assert_at_run_time, without_marks
from pentad.lang.syntax import ASSIGNED, assigned_names, can_leave, can_return, read_source, source_of

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

# `break`, `continue` and `return` set a variable, and the statements after them run only while it is RUNNING.
# Where a run-time branch decides, that variable becomes a run-time value like any other.
_EXIT, _RESULT, _INDEX = "<exit>", "<result>", "<index>"
_RUNNING, _CONTINUED, _BROKE, _RETURNED = range(4)
_PLAIN = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.FunctionDef, ast.Pass)


def function(helper: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Marks a helper of kernels that branches or loops on run-time values. Other helpers need no mark."""
    read_source(helper)
    signature = inspect.signature(helper)

    @functools.wraps(helper)
    def compiled(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        context(helper.__name__)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return run(helper, bound.arguments)

    return compiled


def static_range(*bounds: int) -> Sequence[int]:
    """Like `range`, but a loop over it is unrolled, and its index is a Python integer."""
    steps = range(*bounds)
    limits.require(KernelError, len(steps), limits.UNROLLED, "A loop of {} steps cannot be unrolled.")
    return tuple(steps)


def run(python: Callable[..., Any], arguments: Variables) -> Any:
    """Runs a function's body, emitting IR for what is known only at run time."""
    caller = cursor.location
    frame = _Frame(python, arguments)
    frame.block(frame.source.body)
    cursor.location = caller
    result = frame.variables.get(_RESULT)
    decided_late = isinstance(frame.variables[_EXIT], Value)
    if result is not None and decided_late and not _always_returns(frame.source.body):
        raise KernelError(f"{python.__name__} returns a value on some run-time paths, and none on others.")
    return result


def _always_returns(statements: list[ast.stmt]) -> bool:
    return any(
        isinstance(s, ast.Return | ast.Raise)
        or (isinstance(s, ast.If) and _always_returns(s.body) and _always_returns(s.orelse))
        for s in statements
    )


class _Frame:
    def __init__(self, python: Callable[..., Any], arguments: Variables) -> None:
        code, self.source = python.__code__, source_of(python)
        self.depth = len(cursor.open)  # Any block beyond these is a run-time branch or loop of this function.
        self.locals = {*code.co_varnames, *code.co_cellvars}
        # One dictionary serves as globals and locals, so that comprehensions and lambdas see both.
        hidden = {*self.locals, _RESULT}  # The globals of a helper defined in a kernel are that kernel's variables.
        self.variables: Variables = {k: v for k, v in python.__globals__.items() if k not in hidden}
        self.named = self.locals | read_by(python).keys()
        self.loops = 0  # Around the statement that is being run.
        self.steps = 0  # Of all its loops so far.
        self.variables["__builtins__"] = vars(builtins) | HELPERS
        for name, cell in zip(code.co_freevars, python.__closure__ or (), strict=True):
            with suppress(ValueError):  # It has no value yet.
                self.variables[name] = cell.cell_contents
        self.variables |= arguments | {_EXIT: _RUNNING}

    def evaluate(self, node: ast.expr | ast.stmt) -> Any:
        return eval(self.source.compiled(node), self.variables)

    def assign(self, target: ast.expr, value: Any) -> None:
        self.variables[ASSIGNED] = value
        self.evaluate(target)

    def block(self, statements: Sequence[ast.stmt]) -> None:
        for i, statement in enumerate(statements):
            state = self.variables[_EXIT]
            if isinstance(state, Value):
                return self.while_running(statements[i:], lambda: self.block(statements[i:]))
            if state != _RUNNING:
                break
            self.at_its_line(statement)
        return None

    def while_running(self, statements: Sequence[ast.stmt], rest: Callable[[], None]) -> None:
        """Runs `rest` on the run-time paths that have not left."""
        running = self.variables[_EXIT] == _RUNNING
        self.branch(running, statements, lambda: self.resumed(rest), lambda: None, second_has_left=True)

    def at_its_line(self, statement: ast.stmt) -> None:
        """Runs a statement, and gives its line to the instructions that it emits, and to the errors that it raises."""
        location = cursor.location = Location(self.source.file, statement.lineno)
        try:
            self.statement(statement)
        except Exception as error:
            if getattr(error, "kernel_frame", None) is self:
                raise
            # In a variable here, the new error would make a cycle that keeps the launch's arrays alive.
            raise self.located(error, location) from (error.__cause__ if isinstance(error, PentadError) else error)

    def located(self, error: Exception, location: Location) -> KernelError:
        located = KernelError(f"{without_marks(self.explain(error))}\n  {location}")
        located.kernel_frame = self  # type: ignore[attr-defined]
        return located

    def explain(self, error: Exception) -> str:
        if isinstance(error, NameError) and error.name in self.locals:
            return (
                f"`{error.name}` has no value here. A variable that a run-time loop, or only one arm of a "
                "run-time branch, assigns must be given a value before it."
            )
        return str(error) if isinstance(error, PentadError) else f"{type(error).__name__}: {error}"

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.If():
                self.if_(node)
            case ast.For() | ast.While() if node.orelse:
                raise KernelError("A loop in a kernel cannot have `else`.")
            case ast.For():
                self.for_(node)
            case ast.While():
                self.while_(node)
            case ast.Return():
                self.variables |= {_RESULT: node.value and self.evaluate(node.value), _EXIT: _RETURNED}
            case ast.Break() | ast.Continue():
                self.variables[_EXIT] = _BROKE if isinstance(node, ast.Break) else _CONTINUED
            case ast.Assert():
                self.assertion(node)
            case ast.Raise() if len(cursor.open) > self.depth:
                raise KernelError("`raise` cannot depend on a run-time value. Use `assert`.")
            case ast.Raise():
                self.evaluate(node)
            case _ if isinstance(node, _PLAIN):
                self.evaluate(node)
            case _:
                keyword = ast.unparse(node).split()[0].rstrip(":")
                raise KernelError(f"`{keyword}` cannot be used in a kernel.")

    def assertion(self, node: ast.Assert) -> None:
        condition = self.evaluate(node.test)
        if isinstance(condition, Value) or not condition:
            message = str(self.evaluate(node.msg)) if node.msg else None
            if not isinstance(condition, Value) and len(cursor.open) == self.depth:
                raise KernelError("An assertion failed" + ("." if message is None else f": {message}"))
            assert_at_run_time(condition if isinstance(condition, Value) else as_value(False), message)

    def if_(self, node: ast.If) -> None:
        condition = self.evaluate(node.test)
        if isinstance(condition, Value):
            self.branch(truth(condition), [node], lambda: self.block(node.body), lambda: self.block(node.orelse))
        else:
            self.block(node.body if condition else node.orelse)

    def current(self, names: set[str]) -> Variables:
        return {name: self.variables[name] for name in names if name in self.variables}

    def restore(self, names: set[str], values: Variables) -> None:
        for name in names:
            self.variables.pop(name, None)
        self.variables |= values

    def branch(
        self,
        condition: Value,
        statements: Sequence[ast.stmt],
        then: Callable[[], None],
        otherwise: Callable[[], None],
        second_has_left: bool = False,
    ) -> None:
        names = assigned_names(statements) | {_EXIT, _RESULT}
        before, location = self.current(names), cursor.location

        def arm(body: Callable[[], None], has_left: bool) -> Variables:
            self.restore(names, before)
            with unchanged(self.current(self.named)):
                body()
            cursor.location, state = location, self.variables[_EXIT]
            left = has_left or (not isinstance(state, Value) and state != _RUNNING)
            # A path that has left skips what would read its missing variables; one that has not has no result.
            # Outside loops it can only have returned, and then none of its variables is read again.
            alive = {_EXIT, _RESULT} if left and not self.loops else names
            return dict.fromkeys(names if left else [_RESULT], ANYTHING) | self.current(alive)

        merged = flow.branch(condition, lambda: arm(then, False), lambda: arm(otherwise, second_has_left))
        self.restore(names, {name: value for name, value in merged.items() if value is not ANYTHING})

    def iteration(self, node: ast.For | ast.While) -> None:
        self.steps += 1
        if self.steps > limits.UNROLLED:
            raise KernelError(f"Loops are unrolled into over {limits.UNROLLED:,} steps. One over `range` stays a loop.")
        self.loops += 1
        self.block(node.body)
        self.loops -= 1
        self.clear(_CONTINUED)

    def clear(self, kind: int) -> None:
        state = self.variables[_EXIT]
        if isinstance(state, Value):
            self.variables[_EXIT] = where(state == kind, _RUNNING, state)
        elif state == kind:
            self.variables[_EXIT] = _RUNNING

    def finish_loop(self, node: ast.For | ast.While) -> None:
        if can_return(node):
            self.clear(_BROKE)
        else:
            self.variables[_EXIT] = _RUNNING

    def for_(self, node: ast.For) -> None:
        call = node.iter
        if isinstance(call, ast.Call) and not call.keywords and self.evaluate(call.func) is range:
            self.counted(node, self.evaluate(ast.copy_location(ast.Tuple(call.args, ast.Load()), call)))
        else:
            self.unrolled(node, list(self.evaluate(node.iter)))
        self.finish_loop(node)

    def unrolled(self, node: ast.For, items: list[Any]) -> None:
        for item in items:

            def once() -> None:
                self.assign(node.target, item)
                self.iteration(node)

            state = self.variables[_EXIT]
            if isinstance(state, Value) and can_leave(node):
                self.branch(state == _RUNNING, [node], lambda: self.resumed(once), lambda: None)
            elif isinstance(state, Value) or state == _RUNNING:
                self.resumed(once)

    def resumed(self, body: Callable[[], None]) -> None:
        self.variables[_EXIT] = _RUNNING
        body()

    def counted(self, node: ast.For, arguments: tuple[Any, ...]) -> None:
        if not 1 <= len(arguments) <= 3:
            raise KernelError("range takes one to three integers.")
        given = (0, *arguments, 1) if len(arguments) == 1 else (*arguments, 1)[:3]
        dtype = common_dtype(as_value(0, context().index), *given)
        if not dtype.is_integer or any(isinstance(bound, Value) and bound.shape for bound in given):
            raise KernelError("range takes scalar integers.")
        dtype = int64 if dtype.kind == "uint" else dtype  # The other bounds may be negative.
        start, stop, step = bounds = [as_value(bound, dtype) for bound in given]
        if step.constant == 0:
            raise KernelError("The step of a range cannot be 0.")
        if isinstance(node.target, ast.Name):  # The name may have served for something else, as `_` does.
            earlier = self.variables.get(node.target.id)
            if not (earlier.shape == () if isinstance(earlier, Value) else isinstance(earlier, int | float)):
                self.variables.pop(node.target.id, None)

        def body(index: Value | None) -> None:
            if index is None:
                index = self.variables[_INDEX].to(dtype)
                self.variables[_INDEX] += step
            self.assign(node.target, index)
            self.iteration(node)

        def test() -> Value:
            index = self.variables[_INDEX]
            return ((step > 0) & (index < stop)) | ((step < 0) & (index > stop))

        if can_leave(node):
            outer = self.current({_INDEX})
            # Any step but 1 could carry the index past its type's end.
            self.variables[_INDEX] = start if step.constant == 1 else start.to(int64)
            self.loop(node, body, test=test, extra={_INDEX})
            self.restore({_INDEX}, outer)
        else:
            self.loop(node, body, bounds)

    def while_(self, node: ast.While) -> None:
        def test() -> Value:
            return truth(as_value(self.evaluate(node.test)))

        self.loop(node, lambda _: self.iteration(node), test=test)
        self.finish_loop(node)

    def loop(
        self,
        node: ast.For | ast.While,
        body: Callable[[Value | None], None],
        bounds: Sequence[Value] = (),
        test: Callable[[], Value] | None = None,
        extra: frozenset[str] | set[str] = frozenset(),
    ) -> None:
        leaves, location = can_leave(node), cursor.location
        names = assigned_names([node]) | extra | ({_EXIT} if leaves else set())

        def run_body(carried: Variables, index: Value | None) -> Variables:
            self.restore(names, carried | {_EXIT: _RUNNING})
            with unchanged(self.current(self.named)):
                body(index)
            if self.variables.pop(_RESULT, None) is not None:
                raise KernelError("A value cannot be returned from inside a run-time loop. Assign it, and break.")
            cursor.location = location
            return self.current(names)

        def run_test(carried: Variables) -> Value:
            assert test is not None
            self.restore(names, carried)
            if not leaves:
                return test()
            going = flow.branch(carried[_EXIT] == _RUNNING, lambda: {"": test()}, lambda: {"": False})
            return going[""]

        initial = self.current(names) | ({_EXIT: as_value(_RUNNING, int32)} if leaves else {})
        result = self.current({_RESULT})
        self.variables.pop(_RESULT, None)
        after = flow.loop(initial, run_body, bounds, run_test if test else None)
        self.restore(names, {_EXIT: _RUNNING} | after | result)
