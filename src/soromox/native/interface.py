"""What the other packages of the library may use of this one. It is not for users."""

from soromox.native._backend import runs_cpu_kernels, runs_gpu_kernels
from soromox.native._custom import Derivatives, call_with_derivatives
from soromox.native._eager import is_plain, on_the_cpu
from soromox.native._fuse import Closure, call_fused, call_when, filtered_jit, fuse_ours
from soromox.native._precision import should_widen
from soromox.native._program import Check, trace
from soromox.native._sharding import gathered
from soromox.native.cache._cache import LIMIT, read, write
from soromox.native.cache._fingerprint import Uncertain
from soromox.native.cache._installation import digest_of_files
from soromox.native.cache._stored import stored_jit, stored_partial
from soromox.native.cache._stored_programs import call_stored
from soromox.native.constructs._callbacks import check_in_python, guarded
from soromox.native.constructs._dependence import depends_on
from soromox.native.constructs._list_sums import Rows, sum_over_list
from soromox.native.constructs._lists import Add, Put, for_each, loop, split_at
from soromox.native.constructs._loops import (
    map_alike,
    map_over,
    map_stacked,
    sum_over,
    sum_over_many,
)
from soromox.native.constructs._matrices import in_memory, map_entries, product, sum_of, times
from soromox.native.constructs._packing import Packed
from soromox.native.constructs._pausing import pausable
from soromox.native.constructs._pieces import first_change, jump_shift, piece_of, switches_of
from soromox.native.constructs._result_table import ResultTable
from soromox.native.constructs._stack import Stack
from soromox.native.constructs._tables import Table
from soromox.native.constructs._trees import add, alike, choose, frozen, joined, row, summed, take
from soromox.native.cpu._gauge import gauge, posting
from soromox.native.cpu._interrupts import listen_for_interrupts
from soromox.native.cpu._machine import usable_cores, usable_memory
from soromox.native.functions._stand_ins import Search, as_function, original_places
from soromox.native.graph._operations import Unsupported

__all__ = [
    "LIMIT",
    "Add",
    "Check",
    "Closure",
    "Derivatives",
    "Packed",
    "Put",
    "ResultTable",
    "Rows",
    "Search",
    "Stack",
    "Table",
    "Uncertain",
    "Unsupported",
    "add",
    "alike",
    "as_function",
    "call_fused",
    "call_stored",
    "call_when",
    "call_with_derivatives",
    "check_in_python",
    "choose",
    "depends_on",
    "digest_of_files",
    "filtered_jit",
    "first_change",
    "for_each",
    "frozen",
    "fuse_ours",
    "gathered",
    "gauge",
    "guarded",
    "in_memory",
    "is_plain",
    "joined",
    "jump_shift",
    "listen_for_interrupts",
    "loop",
    "map_alike",
    "map_entries",
    "map_over",
    "map_stacked",
    "on_the_cpu",
    "original_places",
    "pausable",
    "piece_of",
    "posting",
    "product",
    "read",
    "row",
    "runs_cpu_kernels",
    "runs_gpu_kernels",
    "should_widen",
    "split_at",
    "stored_jit",
    "stored_partial",
    "sum_of",
    "sum_over",
    "sum_over_list",
    "sum_over_many",
    "summed",
    "switches_of",
    "take",
    "times",
    "trace",
    "usable_cores",
    "usable_memory",
    "write",
]
