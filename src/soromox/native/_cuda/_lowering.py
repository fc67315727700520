"""What a fused call becomes in a computation for a GPU."""

from collections.abc import Callable, Sequence

from jaxtyping import Array

from soromox.native._cuda._first_result import check_first_result
from soromox.native._cuda._kernel import build
from soromox.native._cuda._launch import Target, register
from soromox.native._masks import Mask, batch_size, pick
from soromox.native._program import Program

__all__ = ["launch_of"]


def launch_of(
    program: Program, batched: Mask, arguments: Sequence, results: Sequence
) -> Callable[..., list[Array]] | None:
    """The program as a JAX function that launches its kernel, or None if it gets none.

    `arguments` and `results` are the types of the whole batch. Raises `ValueError` if it does not
    fit on the GPU.
    """

    def load() -> tuple[Target, Mask]:
        kernel = build(program.jaxpr, batched, program.shows_nan)
        return register(kernel, any(batched)), kernel.reads

    members = batch_size(arguments, batched)
    loaded = program.built(("cuda", batched), load) if members else None
    if loaded is None:
        return None
    target, reads = loaded
    blocks = target.blocks(members, [*pick(arguments, reads), *results])

    def launch(*arrays: Array) -> list[Array]:
        found, is_unchecked = target.call(pick(arrays, reads), results, blocks)
        check_first_result(target, program, batched, arrays, found, is_unchecked)
        return found

    return launch
