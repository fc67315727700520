"""What a controller or a small network would call stays in the kernel, and agrees with XLA."""

import jax
import jax.numpy as jnp
import jax.scipy as jsp
import jax.scipy.spatial.transform
import numpy as np
import pytest
from jax import nn
from numpy.testing import assert_allclose

from soromox.native import explain, fuse


def named(module, names, call):
    """For each name, a function of a vector `x` in (0, 1) and a square matrix `A`."""
    bind = lambda function: lambda x, A: call(function, x, A)
    return {f"{module.__name__}.{name}": bind(getattr(module, name)) for name in names.split()}


def spd(A):
    return A @ A.T + jnp.eye(len(A))


def recomposed(values, vectors):
    """Eigenvectors and singular vectors are defined only up to their signs."""
    return values, (vectors * jnp.exp(values)) @ vectors.T


def svd_parts(A, **options):
    U, s, Vt = jnp.linalg.svd(A, **options)
    return s, (U[:, : len(s)] * s**2) @ Vt[: len(s)], U.T @ U, Vt @ Vt.T


GRID = np.linspace(0.0, 1.0, 4)
Rotation = jax.scipy.spatial.transform.Rotation

ELEMENTWISE = (
    named(
        jnp,
        "abs sign sqrt cbrt square reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan "
        "arcsin arccos arctan sinh cosh tanh arcsinh arctanh sinc deg2rad rad2deg floor ceil round "
        "trunc rint isnan isinf isfinite nan_to_num signbit unwrap",
        lambda f, x, A: f(x),
    )
    | named(
        jnp,
        "arctan2 hypot power float_power minimum maximum fmin fmax mod fmod floor_divide copysign "
        "heaviside logaddexp isclose allclose array_equal logical_and logical_xor",
        lambda f, x, A: f(x, A[0]),
    )
    | named(
        nn,
        "relu relu6 leaky_relu elu selu celu gelu silu mish sigmoid log_sigmoid softplus soft_sign "
        "hard_tanh hard_sigmoid hard_swish squareplus glu softmax log_softmax logsumexp "
        "standardize",
        lambda f, x, A: f(A[0]),
    )
    | named(
        jsp.special,
        "erf erfc erfinv expit logit gammaln ndtr log_ndtr ndtri entr",
        lambda f, x, A: f(x),
    )
    | named(jsp.stats.norm, "pdf logpdf cdf", lambda f, x, A: f(x))
    | {
        "exact gelu": lambda x, A: nn.gelu(x, approximate=False),
        "one_hot": lambda x, A: nn.one_hot(jnp.argmax(x), 4),
        "clip": lambda x, A: jnp.clip(A, -0.2, x),
        "where": lambda x, A: jnp.where(A > 0, x, A),
        "select": lambda x, A: jnp.select([x < 0.3, x < 0.6], [x, -x], 1.0),
        "piecewise": lambda x, A: jnp.piecewise(x, [x < 0.5], [jnp.sin, jnp.cos]),
        "xlogy": lambda x, A: jsp.special.xlogy(A[0], x),
        "shifts": lambda x, A: ((9 * A).astype(int) << 2, (9 * A).astype(int) >> 1),
    }
)

ARRAYS = (
    named(
        jnp,
        "sum prod mean std var min max ptp argmin argmax any all count_nonzero median average "
        "nansum nanmean nanmax cumsum cumprod diff gradient sort argsort flip diag diagonal "
        "diagflat trace tril triu ravel rot90 trapezoid cov",
        lambda f, x, A: f(A),
    )
    | named(
        jnp,
        "dot vdot inner outer matmul kron append convolve correlate polyval meshgrid",
        lambda f, x, A: f(x, A[0]),
    )
    | named(jnp, "concatenate stack hstack vstack column_stack block", lambda f, x, A: f([x, A[0]]))
    | {
        "diag of a vector": lambda x, A: jnp.diag(x),
        "fill_diagonal": lambda x, A: jnp.fill_diagonal(A, x, inplace=False),
        "cross": lambda x, A: jnp.cross(x[:3], A[0, :3]),
        "einsum": lambda x, A: jnp.einsum("i,ij,jk->k", x, A, A),
        "tensordot": lambda x, A: jnp.tensordot(A, A),
        "roll": lambda x, A: jnp.roll(x, jnp.argmax(x)),
        "repeat and tile": lambda x, A: jnp.repeat(x, 2) + jnp.tile(x, 2),
        "pad": lambda x, A: jnp.pad(x, 2, "edge"),
        "take": lambda x, A: jnp.take(A, jnp.argsort(x), axis=0),
        "linspace": lambda x, A: jnp.linspace(x[0], x[1], 5),
        "interp": lambda x, A: jnp.interp(x, GRID, A[0]),
        "searchsorted": lambda x, A: jnp.searchsorted(GRID, x),
        "digitize": lambda x, A: jnp.digitize(x, GRID),
        "percentile": lambda x, A: jnp.percentile(x, 30),
        "vander": lambda x, A: jnp.vander(x),
        "nonzero": lambda x, A: jnp.nonzero(x > 0.5, size=2),
        "top_k": lambda x, A: jax.lax.top_k(A, 2),
        "map_coordinates": lambda x, A: jsp.ndimage.map_coordinates(A, [x, 2 * x], order=1),
        "block_diag": lambda x, A: jsp.linalg.block_diag(A, x),
        "rotations": lambda x, A: Rotation.from_matrix(
            Rotation.from_rotvec(x[:3]).as_matrix()
        ).as_rotvec(),
    }
)

LINEAR_ALGEBRA = (
    named(jnp.linalg, "norm det slogdet inv", lambda f, x, A: f(A))
    | named(jnp.linalg, "cholesky", lambda f, x, A: f(spd(A)))
    | named(jsp.linalg, "lu_factor lu", lambda f, x, A: f(A))
    | {
        "solve": lambda x, A: jnp.linalg.solve(A, x),
        "matrix_power": lambda x, A: jnp.linalg.matrix_power(A, 3),
        "multi_dot": lambda x, A: jnp.linalg.multi_dot([A, A.T, x]),
        "cho_solve": lambda x, A: jsp.linalg.cho_solve(jsp.linalg.cho_factor(spd(A)), x),
        "lu_solve": lambda x, A: jsp.linalg.lu_solve(jsp.linalg.lu_factor(A), x),
        "solve_triangular": lambda x, A: jsp.linalg.solve_triangular(spd(A), x),
        "expm": lambda x, A: jsp.linalg.expm(3 * A[:3, :3]),
        "qr": lambda x, A: (jnp.linalg.qr(A[:, :3]), jnp.linalg.qr(A[:2], "complete")),
    }
)

SPECTRA = named(jnp.linalg, "svdvals cond matrix_rank pinv", lambda f, x, A: f(A[:3])) | {
    "eigh": lambda x, A: recomposed(*jnp.linalg.eigh(A + A.T)),
    "eigvalsh": lambda x, A: jnp.linalg.eigvalsh(A, "U", symmetrize_input=False),
    "svd": lambda x, A: svd_parts(A[:, :2]),
    "thin svd": lambda x, A: svd_parts(A[:3], full_matrices=False),
    "spectral norm": lambda x, A: jnp.linalg.norm(A, 2),
    "lstsq": lambda x, A: jnp.linalg.lstsq(A[:, :2], x)[0],
}

GROUPS = dict(elementwise=ELEMENTWISE, arrays=ARRAYS, algebra=LINEAR_ALGEBRA, spectra=SPECTRA)


def check(functions, *args, tolerance=1e-11):
    """All the functions make one kernel, which compiles much faster than one for each."""
    together = lambda *args: {name: f(*args) for name, f in functions.items()}
    fused = fuse(together)
    (report, *_) = explain(fused, *args)
    assert report.native, report.reason
    got, expected = fused(*args), jax.jit(together)(*args)
    for name in functions:
        for a, b in zip(jax.tree.leaves(got[name]), jax.tree.leaves(expected[name]), strict=True):
            assert_allclose(a, b, rtol=tolerance, atol=tolerance, err_msg=name, strict=True)


@pytest.mark.thorough
@pytest.mark.parametrize("group", GROUPS)
def test_functions_stay_native(group):
    rng = np.random.default_rng(0)
    check(GROUPS[group], rng.uniform(0, 1, 4), rng.uniform(-1, 1, (4, 4)))


@pytest.mark.parametrize("n", [17, 24, 43])
def test_larger_matrices_are_factorised_as_by_lapack(n):
    matrices = np.random.default_rng(n).normal(size=(2, n, n))
    expected = jax.lax.linalg.lu(matrices)
    alone = [fuse(jax.lax.linalg.lu)(A) for A in matrices]
    in_a_batch = jax.vmap(fuse(jax.lax.linalg.lu))(matrices)
    for found in (zip(*alone, strict=True), in_a_batch):
        for x, y in zip(found, expected, strict=True):
            assert_allclose(np.array(x), y, atol=1e-11)


def test_decompositions_of_awkward_matrices():
    rng = np.random.default_rng(1)
    A, line = rng.normal(size=(2, 5, 5))[0], rng.normal(size=5)
    singular = [np.zeros((5, 5)), np.outer(line, line), np.diag([2.0, 0, 2, 0, -1])]
    matrices = np.stack([A, 1e-170 * A, 1e170 * A, np.eye(5), *singular])
    sizes = np.maximum(np.abs(matrices).max(axis=(1, 2), keepdims=True), 1e-300)

    decompose = jax.vmap(fuse(lambda A: (jnp.linalg.eigh(A + A.T), jnp.linalg.svd(A[:, :4]))))
    assert explain(decompose, matrices)[0].native
    (values, vectors), (U, s, Vt) = jax.device_get(decompose(matrices))
    symmetric, tall = (matrices + matrices.mT) / sizes, matrices[..., :4] / sizes
    assert_allclose(values / sizes[:, 0], np.linalg.eigvalsh(symmetric), atol=1e-14)
    assert_allclose(symmetric @ vectors, vectors * values[:, None] / sizes, atol=1e-14)
    assert_allclose(s / sizes[:, 0], np.linalg.svdvals(tall), atol=1e-14)
    assert_allclose((U[..., :4] * s[:, None] / sizes) @ Vt, tall, atol=1e-14)
    for Q in (vectors, U, Vt):
        assert_allclose(Q.mT @ Q, np.broadcast_to(np.eye(Q.shape[1]), Q.shape), atol=1e-14)

    (values, _), (_, s, _) = decompose(np.full_like(matrices, np.nan))
    assert np.isnan(values).all() and np.isnan(s).all()


def test_derivatives_of_decompositions_stay_native():
    costs = {
        "eigh": lambda A: jnp.sum(recomposed(*jnp.linalg.eigh(A + A.T))[1][0]),
        "svd": lambda A: jnp.sum(svd_parts(A[:2], full_matrices=False)[1]),
        "pinv": lambda A: jnp.sum(jnp.linalg.pinv(A[:2])),
    }
    A = np.random.default_rng(2).uniform(-1, 1, (3, 3))
    check({name: jax.grad(cost) for name, cost in costs.items()}, A)
