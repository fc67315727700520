"""The JAX primitive that runs a program. Its derivatives and its batches are programs again.

Arguments marked in `batched` have a leading batch axis, and then all results have one.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from soromox.native import _sharding
from soromox.native._backend import note_other_device, report_failure, why_not_native
from soromox.native._masks import Mask, batch_size, merge, pick
from soromox.native._program import Program

__all__ = ["fused_p", "is_export", "mapped", "run"]

fused_p = Primitive("fused")
fused_p.multiple_results = True


def run(program: Program, args: Sequence) -> list:
    """A program with a side effect, such as printing, is not hidden in a primitive.

    Only one in another precision is, because JAX could not transform its operations here.
    """
    if program.effects and program.precision.is_double == jax.enable_x64.value:
        program.leave_to_xla("it has a side effect, such as `jax.debug.print` or a callback")
        return program.run(*args)
    return fused_p.bind(*args, program=program, batched=(False,) * len(args))


def mapped(f: Callable, batched: Mask) -> Callable:
    """`f` of one member, as a function of the whole batch."""
    return jax.vmap(f, [0 if b else None for b in batched]) if any(batched) else f


def _through_xla(*args: Any, program: Program, batched: Mask) -> list:
    with program.precision.context():
        results = mapped(program, batched)(*args)
        return results if program.check is None else program.check(args, results)


def _result_types(*avals: Any, program: Program, batched: Mask) -> tuple[list, Any]:
    types = [_sharding.result_type(member, avals, batched) for member in program.out_avals]
    return types, program.effects


def _lower(ctx: Any, *args: Any, program: Program, batched: Mask, platform: str | None) -> Any:
    """To a call of the kernel if there is one, and otherwise to XLA's own operations."""
    call = functools.partial(fused_p.bind, program=program, batched=batched)
    if spread := _sharding.on_each_device(call, ctx.avals_in, batched):
        return mlir.lower_fun(spread)(ctx, *args)
    is_plain = _sharding.are_plain(program.in_avals)
    if is_plain and not program.effects:  # The tokens of effects belong to this context.
        avals_in, avals_out = ([*map(_sharding.plain, x)] for x in (ctx.avals_in, ctx.avals_out))
        ctx = ctx.replace(avals_in=avals_in, avals_out=avals_out)
    with _sharding.without_mesh(is_plain), program.precision.context():
        results = None
        # An export must run in other processes, which do not have our kernels.
        if program.wants_kernel and not is_export(ctx):
            if platform in _KERNEL_CALLS:
                results = _KERNEL_CALLS[platform](ctx, args, program, batched)
            else:
                note_other_device(ctx.module_context.platforms[0])
        if results is None:
            return mlir.lower_fun(_through_xla)(ctx, *args, program=program, batched=batched)
        if (check := program.check) is None:
            return results
        checked = mlir.lower_fun(lambda *values: check(values[: len(args)], values[len(args) :]))
        return checked(ctx.replace(avals_in=[*ctx.avals_in, *ctx.avals_out]), *args, *results)


def _call_cpu_kernel(ctx: Any, args: Sequence, program: Program, batched: Mask) -> Sequence | None:
    """Its results, or None if the program gets no kernel."""
    if why_not_native("cpu"):
        return None
    if (loaded := program.target_on_cpu(batch_size(ctx.avals_in, batched) != 1)) is None:
        return None
    name, reads = loaded
    try:
        ctx = ctx.replace(avals_in=pick(ctx.avals_in, reads))
        return jax.ffi.ffi_lowering(name)(ctx, *pick(args, reads))
    except Exception as error:  # This JAX may lower foreign calls in another way.
        report_failure(f"calling the kernel of `{program.name}`", error)
        return None


def _call_from_gpu(ctx: Any, args: Sequence, program: Program, batched: Mask) -> Sequence | None:
    if why_not_native("cuda"):
        return None
    from soromox.native.cuda._lowering import call_of

    call = call_of(program, batched, ctx.avals_in, ctx.avals_out)
    # A context serves one lowering only, and the check of a derivative may follow this one.
    return None if call is None else mlir.lower_fun(call)(ctx.replace(), *args)


_KERNEL_CALLS = {"cpu": _call_cpu_kernel, "cuda": _call_from_gpu}


def is_export(ctx: Any) -> bool:
    """Whether `jax.export` is what asks for this lowering."""
    return ctx.module_context.lowering_parameters.for_export


def _batch(args: list, axes: list, *, program: Program, batched: Mask) -> tuple[list, list]:
    outer = next(x.shape[axis] for x, axis in zip(args, axes, strict=True) if axis is not None)
    args = [
        x if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(args, axes, strict=True)
    ]
    outer_mask = tuple(axis is not None for axis in axes)
    if not any(batched):
        results = fused_p.bind(*args, program=program, batched=outer_mask)
        return results, [0] * len(results)
    # Nested batches become one.
    inner = next(x.shape[m] for x, m, b in zip(args, outer_mask, batched, strict=True) if b)

    def flatten(x: Any, is_outer: bool, is_inner: bool) -> Any:
        if not (is_outer or is_inner):
            return x
        x = jnp.expand_dims(x, [axis for axis, has in enumerate((is_outer, is_inner)) if not has])
        return jnp.broadcast_to(x, (outer, inner, *x.shape[2:])).reshape(
            outer * inner, *x.shape[2:]
        )

    either = tuple(m or b for m, b in zip(outer_mask, batched, strict=True))
    results = fused_p.bind(
        *map(flatten, args, outer_mask, batched), program=program, batched=either
    )
    return [x.reshape(outer, inner, *x.shape[1:]) for x in results], [0] * len(results)


def _is_nonzero(tangent: Any) -> bool:
    return type(tangent) is not ad.Zero and jax.typeof(tangent).dtype != jax.dtypes.float0


def _jvp(primals: list, tangents: list, *, program: Program, batched: Mask) -> tuple[list, list]:
    """Two calls: one gives the results and saves values, and a linear one gives the tangents."""
    perturbed = tuple(map(_is_nonzero, tangents))
    program = program.linearized(perturbed)
    outputs = fused_p.bind(*primals, program=program.recording, batched=batched)
    results = outputs[: len(program.out_avals)]
    zeros = [ad.Zero(jax.typeof(x).to_tangent_aval()) for x in results]
    linear = program.differentiable().tangent(perturbed)
    assert linear.origin is not None
    if not any(linear.origin.reached):
        return results, zeros
    saved = outputs[len(outputs) - linear.origin.num_saved :]
    mask = (*batched, *[any(batched)] * len(saved), *pick(batched, perturbed))
    changes = fused_p.bind(
        *primals, *saved, *pick(tangents, perturbed), program=linear, batched=mask
    )
    reached = linear.origin.reached + (False,) * (len(results) - len(linear.origin.reached))
    return results, merge(changes, zeros, reached)


def _transpose(cotangents: list, *args: Any, program: Program, batched: Mask) -> list:
    """The transpose of a linear map is its vector–Jacobian product, at any point."""
    linear, given = tuple(map(ad.is_undefined_primal, args)), tuple(map(_is_nonzero, cotangents))
    if not any(given):
        return [None] * len(args)
    seeds, wanted, mask = pick(cotangents, given), linear, batched
    primals = [
        jnp.zeros(x.aval.shape, x.aval.dtype) if ad.is_undefined_primal(x) else x for x in args
    ]
    origin = program.origin
    if origin is not None and not any(linear[: len(origin.perturbed)]):
        # To transpose a tangent program, take the pullback of the program that it came from.
        program, perturbed, reached, num_saved = origin
        count = len(perturbed) + num_saved
        wanted = tuple(merge(linear[count:], perturbed, perturbed))
        given = tuple(merge(given, reached, reached))
        primals, mask = primals[:count], batched[:count]
    pullback, mask = program.pullback(wanted, given), (*mask, *[any(batched)] * len(seeds))
    # The pullback of a `reverse` twin keeps checkpoints in large arrays, which suit XLA.
    bind = fused_p.bind if program.reverse is None else _through_xla
    results = bind(*primals, *seeds, program=pullback, batched=mask)
    # An argument that all members share gets the sum of their cotangents.
    shared = [any(batched) and not b for b in pick(batched, linear)]
    results = [
        x.sum(axis=0) if is_shared else x for x, is_shared in zip(results, shared, strict=True)
    ]
    return merge(results, [None] * len(args), linear)


fused_p.def_impl(_through_xla)
fused_p.def_effectful_abstract_eval(_result_types)
for _platform in (None, *_KERNEL_CALLS):  # None stands for all the others.
    mlir.register_lowering(fused_p, functools.partial(_lower, platform=_platform), _platform)
batching.primitive_batchers[fused_p] = _batch
ad.primitive_jvps[fused_p] = _jvp
ad.primitive_transposes[fused_p] = _transpose
