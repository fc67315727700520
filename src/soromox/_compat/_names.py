"""Where upstream's names are offered, and where each is defined, as `module:attribute`."""

__all__ = ["ADDED_MODULES", "ADDED_NAMES", "INSTALLERS", "QUATERNION_FUNCTIONS"]


def _from(module: str, *names: str, **renamed: str) -> dict[str, str]:
    """Entries for `names` of a module, and for `renamed` ones, given as upstream's=ours."""
    ours = dict(zip(names, names, strict=True)) | renamed
    return {name: f"soromox.{module}:{attribute}" for name, attribute in ours.items()}


_EULER = _from("_compat._euler", "SemiImplicitEuler")
_HSA_RENDERER = _from("_compat._pictures", "OpenCVPlanarHSARenderer")

# Additions to packages of our own.
ADDED_NAMES = {
    "soromox": _EULER | _from("_compat._version", "__version__"),
    "soromox.simulation": _EULER,
    "soromox.systems": _from("_compat._systems._links", "LinearProfile"),
    "soromox.rendering": _HSA_RENDERER
    | _from("_compat._pictures", "Open3DRenderer", "OpenCVPlanarRenderer")
    | _from(
        "_compat._viewers", "ISupportViserRenderer", "ISupportVisualConfig", "UMArmViserRenderer"
    ),
}

# The functions that change a package's classes, once it has defined them.
INSTALLERS = {
    "soromox.coordinate_transformations": "soromox._compat._quaternions:install",
    "soromox.systems": "soromox._compat._systems._install:install",
}

# Modules that only upstream has. They have no files, and consist of these names.
ADDED_MODULES = {
    "soromox.rendering.planar_hsa": _HSA_RENDERER,
    "soromox.rendering.planar_hsa.opencv_renderer": _HSA_RENDERER,
    "soromox.systems.system_state": _from("simulation", "EnvironmentState", "SystemState"),
    "soromox.utils": {},
    "soromox.utils.geometry": {},
    "soromox.utils.geometry.rotations": _from(
        "geometry.rotations",
        "RotationRepresentation",
        rotation_6d_to_rotation_matrix="rotation_6d_to_matrix",
        rotation_matrix_to_6d="matrix_to_rotation_6d",
        rotation_matrix_to_rotation_vector="matrix_to_rotation_vector",
        rotation_vector_to_rotation_matrix="rotation_vector_to_matrix",
    ),
    "soromox.utils.numerical_jacobian": _from("_compat._differences", "approx_derivative"),
}

# Upstream's releases disagree on the order of a quaternion, and a call of one of these functions
# does not tell which is meant. So they are refused, with the name of ours that does the job.
QUATERNION_FUNCTIONS = {
    "soromox.utils.geometry.rotations": {
        "quaternion_to_rotation_matrix": "quaternion_to_matrix",
        "quaternion_to_rotation_vector": "quaternion_to_rotation_vector",
        "rotation_matrix_to_quaternion": "matrix_to_quaternion",
        "rotation_vector_to_quaternion": "rotation_vector_to_quaternion",
    },
}
