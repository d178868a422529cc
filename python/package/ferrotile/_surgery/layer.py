"""Transformer layers, whose own forward runs with a residual's sum fused into the norm after it.

The sum's kernel computes the norm too, whose result waits in a variable. A branch between the two
drops it, since that may change the sum.
"""

import ast
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn

from .._ops.fused import fused_norm
from . import probe
from .fp8 import Codes, shared_coding
from .modules import Norm
from .source import calls, only_argument, source_of
from .support import edited, is_too_small, needs_gradient, takes
from .swap import Fusion, is_bare, is_current

# A statement, and if it is an `if`, the start of the branch that is not usually taken.
_Step = tuple[ast.stmt, list[ast.stmt]]


class LayerRecipe(NamedTuple):
    sums: int
    forward: Any


class Layer(Fusion):
    _recipe: LayerRecipe
    _fuses = "sum before a norm"

    @staticmethod
    def _should_fuse(module: nn.Module) -> bool:
        """Whether it has a norm, and two children that are more than one layer each."""
        children = list(module.children())
        parts = [it for it in children if it._modules and next(it.parameters(), None) is not None]
        has_list = any(isinstance(it, nn.ModuleList) for it in parts)
        return len(parts) >= 2 and not has_list and any(isinstance(it, Norm) for it in children)

    @staticmethod
    def _is_fused_by(recipe: LayerRecipe) -> bool:
        return recipe.sums > 0

    @staticmethod
    def _recipe_of(module: nn.Module) -> Any:
        return probe.attempt(_recipe_of, module)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if args and is_too_small(self, args[0]):
            return super().forward(*args, **kwargs)
        if is_current(self):
            return self._recipe.forward(self, *args, **kwargs)
        edited(self._original.__name__)
        return super().forward(*args, **kwargs)

    def _ferrotile_add(self, a: Any, b: Any, name: str, takers: Sequence[str]) -> tuple[Any, Any]:
        """The sum, and what the norm of that name makes of it if one kernel gives both."""
        is_alike = (
            takes(a) and takes(b) and (a.shape, a.dtype, a.device) == (b.shape, b.dtype, b.device)
        )
        options = _options(self, name, takers, b, a) if is_alike else None
        if options is None:
            return a + b, None
        result = fused_norm(b, residual=a, round_residual="quant_dtype" not in options, **options)
        return result.residual, _as_input(result.out, result.scale, a.dtype)

    def _ferrotile_norm(self, x: Any, name: str, takers: Sequence[str], waiting: Any) -> Any:
        if waiting is not None and waiting[0] is x and waiting[1] is not None:
            return waiting[1]
        options = _options(self, name, takers, x, None)
        if options is None:
            return getattr(self, name)(x)
        result = fused_norm(x, **options)
        return _as_input(result.out, result.scale, x.dtype)


def _options(layer: Layer, name: str, takers: Sequence[str], x: Tensor, residual: Any) -> Any:
    """fused_norm's, with which it quantises if all that take the result want that."""
    norm = getattr(layer, name)
    options = norm._fused_options(x) if isinstance(norm, Norm) and is_bare(norm) else None
    if options is None or needs_gradient(residual, options["weight"], options["bias"]):
        return options
    coding = shared_coding(layer, takers, x)
    if coding is None or len(options["normalized_shape"]) > 1:
        return options
    # Roundings to 16 bits are lost in fp8's, and would take a slower kernel.
    quantisation = {"quant_dtype": coding.dtype, "quant_group": coding.group}
    return {**options, **quantisation, "round_before_weight": False}


def _as_input(out: Tensor, scale: Tensor | None, dtype: Any) -> Tensor | Codes:
    return out if scale is None else Codes(out, scale, dtype)


def _recipe_of(module: nn.Module) -> LayerRecipe | None:
    if (source := source_of(type(module).forward)) is None:
        return None
    parameters = inspect.signature(type(module).forward).parameters
    known = {name: it.default for name, it in parameters.items() if it.default is not it.empty}
    path = list(_usual_path(source.function.body, known | {source.this: module}))
    edits, variables = dict[ast.AST, str](), list[str]()

    def drop(variable: str, before: ast.stmt) -> None:
        edits[before] = f"{variable} = None\n{edits.get(before, '{it}')}"

    for at, (statement, _) in enumerate(path):
        made = calls(statement) if isinstance(statement, ast.Assign | ast.Return) else []
        for call in made:
            name, total = source.child(call), only_argument(call)
            if total is None or not isinstance(module._modules.get(name or ""), Norm):
                continue
            takers, branches = source.takers(source.uses(call)), list[ast.stmt]()
            if isinstance(total, ast.Name) and call is made[0]:
                total, branches = _last_value(total.id, path[:at])
            site, variable = f"{name!r}, {takers}", "None"
            if _is_sum(total) and total not in edits:
                variables.append(variable := f"_ferrotile_{len(variables)}")
                add = f"{source.this}._ferrotile_add({{left}}, {{right}}, {site})"
                edits[total] = f"({variable} := {add})[0]"
                for first in (source.function.body[0], *branches):
                    drop(variable, first)
            elif not takers:
                continue
            edits[call] = f"{source.this}._ferrotile_norm({{args0}}, {site}, {variable})"
    return LayerRecipe(len(variables), source.rewritten(edits)) if edits else None


def _usual_path(statements: list[ast.stmt], known: dict[str, Any]) -> Iterator[_Step]:
    """What runs with the module's settings and default arguments. A wrong guess costs only time."""
    for it in statements:
        if not isinstance(it, ast.If):
            yield it, []
            continue
        test = compile(ast.Expression(it.test), "<test>", "eval")
        is_taken = not calls(it.test) and probe.attempt(eval, test, dict(known)) is True
        yield it, (it.orelse if is_taken else it.body)[:1]
        yield from _usual_path(it.body if is_taken else it.orelse, known)


def _last_value(name: str, path: Sequence[_Step]) -> tuple[ast.expr, list[ast.stmt]]:
    """What a variable was given, if nothing since can have changed it but these branches."""
    branches: list[ast.stmt] = []
    for statement, others in reversed(path):
        match statement:
            case ast.Assign([ast.Name(target)], value) if target == name:
                return value, branches
            case ast.Assign([ast.Name()], value) | ast.If(value) if not calls(value):
                branches += others
            case _:
                break
    return ast.Name(name), []


def _is_sum(node: ast.expr) -> bool:
    """Of two tensors as they are, with no other arithmetic."""
    match node:
        case ast.BinOp(left, ast.Add(), right):
            return not isinstance(left, ast.BinOp) and not isinstance(right, ast.BinOp)
    return False
