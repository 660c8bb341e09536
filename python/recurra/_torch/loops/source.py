"""What a function's source shows of its `for` loops.

Python gives no sign when it reads a list's length, or hands a sequence on. So a loop runs for fewer
trips than it has only if the source shows that nothing could tell.
"""

from __future__ import annotations

import ast
import dis
import functools
import inspect
import linecache
import types
import warnings
from collections.abc import Callable, Iterator
from typing import TypeAlias

Resolver: TypeAlias = Callable[[ast.expr], str | None]
"""Gives the name of the built-in or of the function of `torch` that an expression is, if it is."""

JOINS = frozenset(["stack", "cat", "concat", "concatenate"])
_WRAPPERS = frozenset(["zip", "enumerate", "reversed"])
_MAKERS = _WRAPPERS | {"range", "unbind", "split", "chunk"}
_SEES_ALL_LOCALS = frozenset(["locals", "vars", "eval", "exec"])
_REPEATING = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def _names(node: ast.AST, name: str) -> list[ast.Name]:
    return [inner for inner in ast.walk(node) if isinstance(inner, ast.Name) and inner.id == name]


def _binds(target: ast.expr, name: str) -> bool:
    if isinstance(target, ast.Tuple | ast.List):
        return any(_binds(item, name) for item in target.elts)
    return isinstance(target, ast.Name) and target.id == name


def _assigns(statement: ast.stmt, name: str) -> bool:
    return isinstance(statement, ast.Assign) and any(_binds(t, name) for t in statement.targets)


def _starts_afresh(loop: ast.For, name: str) -> bool:
    """Whether each trip assigns to the name before it reads it."""
    if any(_names(part, name) for part in (loop.iter, *loop.orelse)):
        return False
    if _binds(loop.target, name):
        return True
    first = next((statement for statement in loop.body if _names(statement, name)), None)
    return (
        first is not None
        and _assigns(first, name)
        and all(isinstance(use.ctx, ast.Store) for use in _names(first, name))
    )


def _is_last_index(node: ast.expr) -> bool:
    return ast.unparse(node) == "-1"


class Source:
    """That of one function."""

    def __init__(self, function: ast.FunctionDef) -> None:
        self._function = function
        self._parents = {
            child: node for node in ast.walk(function) for child in ast.iter_child_nodes(node)
        }

    def _above(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self._parents:
            yield (node := self._parents[node])

    def _statements_at(self, line: int) -> list[ast.stmt]:
        """Those whose own expressions, as against their bodies, take in this line."""
        found = []
        for node in ast.walk(self._function):
            if isinstance(node, ast.stmt):
                own = [part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr)]
                if node.lineno <= line <= max([node.lineno, *(p.end_lineno or 0 for p in own)]):
                    found.append(node)
        return found

    def loop_at(self, line: int) -> ast.For | None:
        """The loop whose head is on this line, if that holds nothing else that loops."""
        match self._statements_at(line):
            case [ast.For() as loop] if not any(
                isinstance(node, _REPEATING) for node in ast.walk(loop.iter)
            ):
                return loop
        return None

    def _is_looped_over(self, node: ast.AST, resolve: Resolver) -> bool:
        parent = self._parents[node]
        if isinstance(parent, ast.Call) and node in parent.args:
            return resolve(parent.func) in _WRAPPERS and self._is_looped_over(parent, resolve)
        return isinstance(parent, ast.For) and node is parent.iter

    def _is_argument(self, node: ast.AST, resolve: Resolver, *functions: str) -> bool:
        call = self._parents[node]
        return (
            isinstance(call, ast.Call)
            and call.args[:1] == [node]
            and resolve(call.func) in functions
        )

    def only_loops_over(self, line: int, resolve: Resolver) -> bool:
        """Whether the sequences that this line makes are only looped over, counted or indexed."""

        def is_contained(node: ast.AST) -> bool:
            match self._parents[node]:
                case ast.Assign(targets=[ast.Name(id=name)]) if not isinstance(node, ast.Name):
                    uses = _names(self._function, name)
                    return all(isinstance(u.ctx, ast.Store) or is_contained(u) for u in uses)
                case ast.Subscript(value=value) if value is node:
                    return True
            return self._is_looped_over(node, resolve) or self._is_argument(node, resolve, "len")

        statements = self._statements_at(line)
        if len(statements) != 1 or not isinstance(statements[0], ast.For | ast.Assign):
            return False
        head = statements[0].iter if isinstance(statements[0], ast.For) else statements[0].value
        return all(
            is_contained(node)
            for node in ast.walk(head)
            if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] in _MAKERS
        )

    def is_temporary(self, loop: ast.For, name: str) -> bool:
        """Whether nothing reads what a trip of the loop leaves in the variable."""
        around = list(self._above(loop))
        return _starts_afresh(loop, name) and all(
            any(
                isinstance(other, ast.For) and other not in around and _starts_afresh(other, name)
                for other in self._above(use)
            )
            for use in _names(self._function, name)
        )

    def only_collects(self, loop: ast.For, name: str, resolve: Resolver) -> bool:
        """Whether the variable is a list of the function's own, which is only appended to, asked
        for its last item, and after the loop counted or joined into one tensor."""
        function, last_line = self._function, self._function.end_lineno or 0
        if any(isinstance(node, ast.arg) and node.arg == name for node in ast.walk(function)):
            return False
        if name in [n for node in ast.walk(function) for n in getattr(node, "names", ())]:
            return False
        # As after `outputs = torch.stack(outputs)`, it may come to name something else.
        successor = self._next_assignment(loop, name)
        if successor is not None:
            last_line = successor.end_lineno or 0

        def is_harmless(use: ast.Name) -> bool:
            parent, above = self._parents[use], list(self._above(use))
            if any(isinstance(node, ast.FunctionDef | ast.Lambda) for node in above[:-1]):
                return False
            if use.lineno > last_line:
                return True
            if isinstance(use.ctx, ast.Store):
                return successor in above or self._gets_a_new_list(use)
            match parent:
                case ast.Attribute(attr="append"):
                    return getattr(self._parents[parent], "func", None) is parent
                case ast.Subscript(ctx=ast.Load(), slice=index):
                    return _is_last_index(index)
            # In any loop that appends to it, its length would differ from trip to trip.
            return self._is_argument(use, resolve, "len", *JOINS) and not any(
                isinstance(node, _REPEATING) and not self._renews(node, name, loop)
                for node in above
            )

        return all(map(is_harmless, _names(function, name)))

    def _renews(self, outer: ast.AST, name: str, loop: ast.For) -> bool:
        return (
            isinstance(outer, ast.For)
            and outer in self._above(loop)
            and _starts_afresh(outer, name)
        )

    def _gets_a_new_list(self, target: ast.Name) -> bool:
        parent = self._parents[target]
        match parent, self._parents.get(parent):
            case ast.Assign(targets=[_], value=ast.List()) | ast.AnnAssign(value=ast.List()), _:
                return True
            case ast.AugAssign(op=ast.Add(), value=ast.List(elts=[_])), _:
                return True
            case ast.Tuple(elts=names), ast.Assign(targets=[_], value=ast.Tuple(elts=values)):
                pairs = zip(names, values, strict=False)
                return not any(isinstance(n, ast.Starred) for n in names + values) and any(
                    n is target and isinstance(value, ast.List) for n, value in pairs
                )
        return False

    def _next_assignment(self, loop: ast.For, name: str) -> ast.stmt | None:
        """The first one that is sure to run between the loop and all later lines."""
        if any(isinstance(n, ast.Break | ast.Continue | ast.Try) for n in ast.walk(self._function)):
            return None
        inner: ast.AST = loop
        for outer in self._above(loop):
            for block in (getattr(outer, "body", []), getattr(outer, "orelse", [])):
                for statement in block[block.index(inner) + 1 :] if inner in block else ():
                    if _assigns(statement, name):
                        is_alone = len(self._statements_at(statement.end_lineno or 0)) == 1
                        return statement if is_alone else None
            inner = outer
        return None


def _codes_in(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes_in(constant)


@functools.lru_cache(maxsize=256)
def source_of(code: types.CodeType, file: str) -> Source | None:
    """None if there is none, if it has been edited since, or if it cannot show all that is read."""
    if code.co_flags & _SUSPENDS or not _SEES_ALL_LOCALS.isdisjoint(code.co_names):
        return None

    def outline(of: types.CodeType) -> tuple[object, ...]:
        lines = {line for *_, line in of.co_lines()}
        return of.co_name, of.co_firstlineno, of.co_names, of.co_varnames, lines

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse("".join(linecache.getlines(file)))
            compiled = compile(tree, file, "exec", dont_inherit=True)
    except (SyntaxError, ValueError):
        return None
    if outline(code) not in map(outline, _codes_in(compiled)):
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first = min([node.lineno, *(part.lineno for part in node.decorator_list)])
            if first == code.co_firstlineno:
                return Source(node)
    return None


def begins_a_loop(frame: types.FrameType) -> bool:
    """Whether the iterator that the frame is asking for goes straight to a `for`."""
    steps = dis.get_instructions(frame.f_code)
    ahead = (s.opname for s in steps if s.offset >= frame.f_lasti and s.opname != "EXTENDED_ARG")
    return (next(ahead, None), next(ahead, None)) == ("GET_ITER", "FOR_ITER")
