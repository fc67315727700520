"""The choice between native kernels and XLA, and what the user is told about it."""

import functools
import os
import threading
from contextlib import AbstractContextManager

import jax

from soromox._base.warning import warn_user

__all__ = [
    "cpu_device",
    "cuda_devices",
    "default_device",
    "default_platform",
    "fallbacks",
    "note_fallback",
    "note_other_device",
    "report_failure",
    "report_gpu_failure",
    "runs_cpu_kernels",
    "runs_gpu_kernels",
    "stays_on_gpu",
    "use_xla",
    "why_no_gpu_kernels",
    "why_not_native",
]

_BACKENDS = ("native", "xla", "cuda")

# Part of JAX's cache keys, so that jitted functions are traced anew when it changes.
_forced = jax.make_user_context(False)
_lock = threading.Lock()
_warned_of: set[str] = set()
fallbacks: list[str] = []  # for each program of this process that got no kernel, the reason


def use_xla() -> AbstractContextManager:
    """Within this context and thread, every fused function runs through XLA.

    `SOROMOX_BACKEND=xla` in the environment does the same for a whole process.
    """
    return _forced(True)


def why_not_native(platform: str | None = None) -> str | None:
    """What keeps all code for that platform, by default JAX's, from running as native kernels."""
    if reason := _why_forced():
        return reason
    platform = platform or default_platform()
    if platform not in ("cpu", "cuda"):
        return f"the device is of the kind `{platform}`, for which there are no kernels"
    if stays_on_gpu() and platform == "cpu":
        _warn_if_no_gpu()
    with _lock:
        reason = _failure_to_start()
    if reason:
        _warn_of_failure(reason)
    return reason


def why_no_gpu_kernels() -> str | None:
    """What is wrong with the GPU or its driver. The first call opens and tests them."""
    with _lock:
        reason = _failure_to_start_gpu()
    if reason:
        _warn_of_gpu_failure(reason)
    return reason


def stays_on_gpu() -> bool:
    """Whether the user wants the GPU's kernels even for one robot or a small batch."""
    return _requested_backend() == "cuda"


def runs_cpu_kernels() -> bool:
    """Whether the rollout of one robot does, with JAX's default device."""
    stays_away = default_platform() != "cpu" and (stays_on_gpu() or cpu_device() is None)
    return not stays_away and why_not_native() is None


def runs_gpu_kernels() -> bool:
    return default_platform() == "cuda" and not (why_not_native() or why_no_gpu_kernels())


def default_platform() -> str:
    """That of the default device. JAX calls both NVIDIA's and AMD's "gpu"; here they differ."""
    device = default_device()
    return "cuda" if device.platform != "cpu" and device in cuda_devices() else device.platform


def default_device() -> jax.Device:
    """The one on which JAX runs a computation whose arguments name none."""
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def report_failure(stage: str, error: Exception) -> None:
    """For a kernel that should have been possible."""
    fallbacks.append(reason := _describe(stage, error))
    _warn_of_failure(reason)


def report_gpu_failure(stage: str, error: Exception) -> None:
    """For a program that has no kernel on the GPU, and may still get one on the CPU."""
    fallbacks.append(reason := _describe(stage, error))
    _warn_of_gpu_failure(reason)


def note_fallback(reason: str, is_rollout: bool) -> None:
    """For a program that the compiler does not support. Only a whole rollout is worth a warning."""
    fallbacks.append(reason)
    if is_rollout and not _why_forced():
        _warn_once(
            reason,
            f"A rollout runs through XLA, which can take tens of times longer, because {reason}. "
            "Look for that in your controller, input and loads.",
        )


def note_other_device(platform: str) -> None:
    """Unless the user has chosen a path for this device, say how to get kernels."""
    if _why_forced():
        return
    _warn_once(
        "device",
        f"soromox is running on a `{platform}` device through XLA. One robot or a small batch "
        "is much faster in its CPU kernels. To get them, set JAX_PLATFORMS=cpu, or build and "
        "run the robot inside `with jax.default_device('cpu'):`. To stay on this device "
        "without this warning, set SOROMOX_BACKEND=xla.",
    )


def cpu_device() -> jax.Device | None:
    """None if JAX_PLATFORMS leaves out the CPU."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def cuda_devices() -> list[jax.Device]:
    try:
        return jax.local_devices(backend="cuda")
    except RuntimeError:
        return []


def _warn_if_no_gpu() -> None:
    if "no GPU" not in _warned_of and not cuda_devices():
        _warn_once(
            "no GPU",
            "SOROMOX_BACKEND is `cuda`, but JAX has found no NVIDIA GPU, so soromox runs on the "
            "CPU. Check that `nvidia-smi` lists one, that JAX is installed with its CUDA extra, "
            "as in `pip install 'jax[cuda12]'`, and that JAX_PLATFORMS does not leave it out.",
        )


def _why_forced() -> str | None:
    if _requested_backend() == "xla":
        return "SOROMOX_BACKEND is `xla`"
    return "`use_xla` is in force" if _forced.value else None


@functools.cache
def _requested_backend() -> str:
    """It is read once, since JAX keeps what it has compiled."""
    name = os.environ.get("SOROMOX_BACKEND") or "native"
    if name not in _BACKENDS:
        raise ValueError(
            f"The environment variable `SOROMOX_BACKEND` must be one of {_BACKENDS}, or unset; "
            f"got {name!r}."
        )
    return name


@functools.cache
def _failure_to_start() -> str | None:
    stage = "importing llvmlite"
    try:
        from soromox.native.cpu import _runtime, _self_test

        stage = "compiling and linking the runtime"
        _runtime.start()
        stage = "the self-test of XLA's call frame"
        _self_test.pass_once()
    except Exception as error:  # Whatever went wrong, XLA can still run everything.
        return _describe(stage, error)
    return None


@functools.cache
def _failure_to_start_gpu() -> str | None:
    stage = "opening the GPU"
    try:
        from soromox.native.cuda import _driver, _self_test

        _driver.gpus()
        stage = "the self-test on the GPU"
        _self_test.run_self_test()
    except Exception as error:
        return _describe(stage, error)
    return None


def _describe(stage: str, error: Exception) -> str:
    return f"{stage} failed ({type(error).__name__}: {str(error).strip()[:500]})"


def _warn_of_failure(reason: str) -> None:
    _warn_once(
        "failure",
        f"soromox runs through XLA, with the same results but more slowly, because {reason}. "
        "`python -m soromox.native` describes this installation, and SOROMOX_BACKEND=xla "
        "silences this warning.",
    )


def _warn_of_gpu_failure(reason: str) -> None:
    _warn_once(
        "GPU failure",
        f"soromox cannot use its kernels for the GPU, because {reason}. The results are the same, "
        "but large batches are slower: long computations run on the CPU, and others through XLA.",
    )


def _warn_once(subject: str, message: str) -> None:
    with _lock:
        is_new = subject not in _warned_of
        _warned_of.add(subject)
    if is_new:
        warn_user(message, RuntimeWarning)
