"""The import paths and the utilities of SoRoMoX."""

import subprocess
import sys
from importlib import metadata

import numpy as np
import pytest
from numpy.testing import assert_allclose

import soromox
from soromox.utils.numerical_jacobian import approx_derivative

# The private import is the one that `pickle` makes for a link, before any public package is loaded.
SCRIPT = """
import sys
finders = list(sys.meta_path)
import soromox
assert sys.meta_path == finders and "jax" not in sys.modules
import soromox.systems.gvs._long_links
from soromox.rendering import Open3DRenderer, UMArmViserRenderer
from soromox.rendering.planar_hsa.opencv_renderer import OpenCVPlanarHSARenderer
from soromox.systems import PCS, LinearProfile
from soromox.systems.system_state import SystemState

assert SystemState is soromox.systems.SystemState and PCS.from_links
assert OpenCVPlanarHSARenderer is soromox.rendering.OpenCVPlanarHSARenderer
assert not {"diffrax", "matplotlib", "viser", "cv2", "open3d"} & set(sys.modules)
"""


def test_the_names_import_without_the_libraries_behind_them():
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_version_is_that_of_the_distribution():
    assert soromox.__version__ == metadata.version("faster-soromox")


def test_rotations_are_offered_unless_they_involve_a_quaternion():
    rotations = soromox.utils.geometry.rotations
    R = rotations.rotation_vector_to_rotation_matrix(np.array([0, 0, np.pi / 2]))
    assert_allclose(R, [[0, -1, 0], [1, 0, 0], [0, 0, 1]], atol=1e-15)
    with pytest.raises(ImportError, match="scalar.*quaternion_to_matrix"):
        from soromox.utils.geometry.rotations import quaternion_to_rotation_matrix  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        import soromox.utils.unheard_of as _  # noqa: F401
    assert not hasattr(soromox.systems, "UnheardOf")


@pytest.mark.parametrize(("method", "tolerance"), [("2-point", 1e-6), ("3-point", 1e-9)])
def test_differences_stay_within_bounds_and_have_their_order(method, tolerance):
    def function(x, scale):
        assert (np.asarray(x) >= 0).all() and (np.asarray(x) <= 2).all()
        return scale * np.array([np.exp(x[0]) * x[1], np.sin(x[2])])

    jacobian = approx_derivative(function, [0.0, 1.0, 2.0], method, bounds=(0, 2), args=(3,))
    assert_allclose(jacobian, 3 * np.array([[1, 1, 0], [0, 0, np.cos(2)]]), atol=tolerance)


def test_a_given_step_is_used_and_one_output_gives_a_gradient():
    square = lambda x: x**2
    assert approx_derivative(square, 2.0, "2-point", abs_step=0.5).tolist() == [4.5]
    assert approx_derivative(square, 2.0, "2-point", rel_step=0.5, f0=4.0).tolist() == [5.0]
    for options, message in [(dict(method="cs"), "`method`"), (dict(bounds=(3, 4)), "`x0`")]:
        with pytest.raises(ValueError, match=message):
            approx_derivative(square, 2.0, **options)
