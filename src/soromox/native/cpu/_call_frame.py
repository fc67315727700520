"""Where the runtime finds things in the structs that XLA passes to a kernel."""

import ctypes
import re
import string
from pathlib import Path

import jax

__all__ = ["OFFSETS", "check_offsets", "with_offsets"]

# name: (struct, field, offset) in xla/ffi/api/c_api.h.
OFFSETS = {
    "FRAME_EXTENSION": ("XLA_FFI_CallFrame", "extension_start", 8),
    "FRAME_API": ("XLA_FFI_CallFrame", "api", 16),
    "FRAME_CONTEXT": ("XLA_FFI_CallFrame", "ctx", 24),
    "FRAME_ARGS": ("XLA_FFI_CallFrame", "args.args", 72),
    "FRAME_NUM_ARGS": ("XLA_FFI_CallFrame", "args.size", 56),
    "FRAME_NUM_RESULTS": ("XLA_FFI_CallFrame", "rets.size", 96),
    "FRAME_RESULTS": ("XLA_FFI_CallFrame", "rets.rets", 112),
    "BUFFER_DATA": ("XLA_FFI_Buffer", "data", 24),
    "BUFFER_RANK": ("XLA_FFI_Buffer", "rank", 32),
    "BUFFER_DIMS": ("XLA_FFI_Buffer", "dims", 40),
    "STREAM_CONTEXT": ("XLA_FFI_Stream_Get_Args", "ctx", 16),
    "STREAM_RESULT": ("XLA_FFI_Stream_Get_Args", "stream", 24),
    "EXTENSION_TYPE": ("XLA_FFI_Metadata_Extension", "extension_base.type", 8),
    "EXTENSION_METADATA": ("XLA_FFI_Metadata_Extension", "metadata", 24),
    "METADATA_VERSION": ("XLA_FFI_Metadata", "api_version", 8),
    "METADATA_TRAITS": ("XLA_FFI_Metadata", "traits", 32),
    "API_MAJOR": ("XLA_FFI_Api", "api_version.major_version", 32),
    "API_MINOR": ("XLA_FFI_Api", "api_version.minor_version", 36),
    "API_ERROR_CREATE": ("XLA_FFI_Api", "XLA_FFI_Error_Create", 48),
    "API_ERROR_DESTROY": ("XLA_FFI_Api", "XLA_FFI_Error_Destroy", 64),
    "API_STREAM_GET": ("XLA_FFI_Api", "XLA_FFI_Stream_Get", 80),
    "API_SCHEDULE": ("XLA_FFI_Api", "XLA_FFI_ThreadPool_Schedule", 136),
    "API_NUM_THREADS": ("XLA_FFI_Api", "XLA_FFI_ThreadPool_NumThreads", 144),
}


def with_offsets(file: Path, **others: int) -> str:
    """The text of a file, with each name after a dollar sign replaced by its number."""
    offsets = {name: offset for name, (_, _, offset) in OFFSETS.items()}
    return string.Template(file.read_text("utf-8")).substitute(offsets, **others)


def check_offsets() -> None:
    """Hold the offsets against the header that jaxlib ships, since a wrong one would crash."""
    header = (Path(jax.ffi.include_dir()) / "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
    header = re.sub(r"//.*", "", header)
    header = re.sub(r"_XLA_FFI_API_STRUCT_FIELD\((\w+)\)", r"\1* \1", header)
    for struct, path, expected in OFFSETS.values():
        kind, offset = _c_type(struct, header), 0
        for field in path.split("."):
            offset += getattr(kind, field).offset
            kind = dict(vars(kind)["_fields_"])[field]
        if offset != expected:
            raise RuntimeError(f"`{struct}.{path}` lies at byte {offset}, and not at {expected}")


def _c_type(name: str, header: str) -> type:
    if name.endswith("*") or name in ("size_t", "int64_t"):
        return ctypes.c_int64
    body = re.search(rf"struct {name} \{{(.*?)\}}", header, re.DOTALL)
    if body is None:  # It is an enumeration or a 32-bit integer.
        return ctypes.c_int32
    fields = re.findall(r"(\w+\**) (\w+);", body[1])
    layout = [(field, _c_type(kind, header)) for kind, field in fields]
    return type(name, (ctypes.Structure,), {"_fields_": layout})
