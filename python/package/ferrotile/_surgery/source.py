"""Reads a forward's source to see what holds on every branch, and compiles it with calls to ours.

The new function has the same `self`, globals and closure, so all else in it happens as before.
"""

import ast
import dis
import inspect
import linecache
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import pairwise
from types import CellType, CodeType, FunctionType
from typing import Any

_METADATA = ("shape", "dtype", "device")


class Source:
    def __init__(self, forward: Any) -> None:
        """Raises unless the source is at hand, and still compiles to the code that runs."""
        self._forward, function = forward, inspect.unwrap(forward)
        self._code = code = function.__code__
        file = ast.parse("".join(linecache.getlines(code.co_filename, function.__globals__)))
        self._top, self.function = next(
            (top, it)
            for top in file.body
            if (top.end_lineno or 0) >= code.co_firstlineno
            for it in ast.walk(top)
            if isinstance(it, ast.FunctionDef)
            and (it.decorator_list[0] if it.decorator_list else it).lineno == code.co_firstlineno
        )
        # A notebook compiles each statement alone.
        if not any(self._compiled(body) == code for body in ([self._top], file.body)):
            raise ValueError("the source has changed")
        if {"locals", "vars", "eval", "exec"} & set(code.co_names):
            raise ValueError("it reads its variables by name")
        self.this = self.function.args.args[0].arg
        self.parents = {
            child: it for it in ast.walk(self.function) for child in ast.iter_child_nodes(it)
        }
        self._rewritten: dict[Any, Any] = {}

    def child(self, node: ast.AST) -> str | None:
        """The name in a call of `self.name`."""
        match node:
            case ast.Call(ast.Attribute(ast.Name(this), name)) if this == self.this:
                return name
        return None

    def uses(self, value: ast.AST) -> Sequence[ast.AST]:
        """All the places where an expression's value may be read, on any branch."""
        match statement := self.parents[value]:
            case ast.Assign([ast.Name(name)]) if statement in self.function.body:
                return self.reads(name, self.function.body.index(statement) + 1)
        return [value]

    def reads(self, name: str, start: int = 0, stop: int | None = None) -> Sequence[ast.AST]:
        """All that may read a variable from that statement on, until it has another value."""
        if name in self._code.co_cellvars:
            return [self.function.body[0]]
        found: list[ast.AST] = []
        for statement in self.function.body[start:stop]:
            names = [it for it in ast.walk(statement) if isinstance(it, ast.Name) and it.id == name]
            found += [
                it
                for it in names
                if isinstance(it.ctx, ast.Load) or isinstance(self.parents[it], ast.AugAssign)
            ]
            targets = statement.targets if isinstance(statement, ast.Assign) else []
            if any(it in names for target in targets for it in getattr(target, "elts", [target])):
                break
        return found

    def takers(self, uses: Sequence[ast.AST]) -> tuple[str, ...]:
        """The children that take a value as their input, if no other use reads its elements."""
        names = []
        for use in uses:
            match call := self.parents[use]:
                case ast.Attribute(attr=attr) if attr in _METADATA:
                    continue
                case ast.keyword("hidden_states") if not vars(self.parents[call])["args"]:
                    names.append(self.child(self.parents[call]))
                case ast.Call(args=[first, *_]) if first is use:
                    names.append(self.child(call))
                case _:
                    return ()
        return () if None in names else tuple(dict.fromkeys(map(str, names)))

    def rewritten(self, edits: Mapping[ast.AST, str]) -> Any:
        """The forward, with each node replaced by its template's code.

        A template names a node's fields, as in `{left}` or `{args0}`, or the node as `{it}`.
        """
        key = tuple(edits.items())
        if key not in self._rewritten:
            code = self._compiled([_edited(self._top, edits)])
            self._rewritten[key] = _with_code(self._forward, code)
        return self._rewritten[key]

    def _compiled(self, body: list[ast.stmt]) -> CodeType:
        own = self._code
        module = compile(ast.Module(body, []), own.co_filename, "exec", dont_inherit=True)
        place = (own.co_name, own.co_firstlineno)
        found = next(it for it in _codes(module) if (it.co_name, it.co_firstlineno) == place)
        # They differ by the file's imports from __future__.
        return found.replace(co_flags=own.co_flags)


@cache
def source_of(forward: Any) -> Source | None:
    try:
        return Source(forward)
    except (AttributeError, IndexError, StopIteration, SyntaxError, ValueError):
        return None


@cache
def weights_read(kind: type, methods: str) -> set[str]:
    """The layers whose `weight` is named by those of a class's methods that have that word."""
    found = [inspect.unwrap(it) for key, it in inspect.getmembers(kind) if methods in key]
    steps = [step for it in found if inspect.isfunction(it) for step in dis.get_instructions(it)]
    return {first.argval for first, then in pairwise(steps) if then.argval == "weight"}


def calls(node: ast.AST) -> list[ast.AST]:
    """The calls in it, in the order in which they are made. A nested scope counts as one."""
    if isinstance(node, ast.Lambda | ast.GeneratorExp | ast.ListComp | ast.SetComp | ast.DictComp):
        return [node]
    inner = [call for it in ast.iter_child_nodes(node) for call in calls(it)]
    return [*inner, node] if isinstance(node, ast.Call | ast.NamedExpr) else inner


def only_argument(call: ast.AST) -> ast.expr | None:
    match call:
        case ast.Call(args=[it], keywords=[]) if not isinstance(it, ast.Starred):
            return it
    return None


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for it in code.co_consts:
        if isinstance(it, CodeType):
            yield from _codes(it)


def _edited(node: Any, edits: Mapping[ast.AST, str]) -> Any:
    if isinstance(node, list):
        return [new for it in node for new in _listed(_edited(it, edits))]
    if not isinstance(node, ast.AST):
        return node
    fields = {name: _edited(it, edits) for name, it in ast.iter_fields(node)}
    new = ast.copy_location(type(node)(**fields), node)
    if node not in edits:
        return new
    # The parts go in as they are, so that they keep their lines in a traceback.
    parts = {
        "it": new,
        **fields,
        **{f"args{at}": it for at, it in enumerate(fields.get("args", ()))},
    }
    template: Any = ast.parse(edits[node])
    for it in ast.walk(template):
        ast.copy_location(it, node)
    body = _Filler(parts).visit(template).body
    return body if isinstance(node, ast.stmt) else body[0].value


def _listed(it: Any) -> list[Any]:
    return it if isinstance(it, list) else [it]


class _Filler(ast.NodeTransformer):
    def __init__(self, parts: Mapping[str, Any]) -> None:
        self.parts = parts

    def visit_Set(self, node: Any) -> Any:
        return self.parts[node.elts[0].id]

    def visit_Expr(self, node: ast.Expr) -> Any:
        node.value = self.visit(node.value)
        return node.value if isinstance(node.value, ast.stmt) else node


def _with_code(function: Any, code: CodeType) -> Any:
    """A copy of `function`, and of the decorators around it, in which the innermost has `code`."""
    inner, cells = vars(function).get("__wrapped__"), function.__closure__
    if inner is not None:
        if not any(cell.cell_contents is inner for cell in cells or ()):
            raise TypeError("a decorator hides the forward")
        ours, code = CellType(_with_code(inner, code)), function.__code__
        cells = tuple(ours if cell.cell_contents is inner else cell for cell in cells)
    copy = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
