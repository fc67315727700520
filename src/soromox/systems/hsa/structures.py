"""The choices that fix the compiled program of a planar HSA robot."""

import os

import equinox as eqx

from soromox._base.checks import as_switch
from soromox.systems.description._fields import as_gauss_count, as_selector, static

__all__ = ["PlanarHSAStructure"]


class PlanarHSAStructure(eqx.Module):
    """The discretisation and the modelled effects of a planar HSA robot.

    Attributes:
        symbolic_expression_path: Stored and never opened; the model is purely numerical.
        strain_selector: Which of the 3N strains are coordinates, by default all.
        consider_underactuation: Whether the input is the motor angles, not a generalized force.
        consider_hysteresis: Whether the state ends with the Bouc–Wen variables.
        num_gauss_points: Quadrature nodes per segment.
    """

    symbolic_expression_path: str | os.PathLike[str] | None = eqx.field(static=True, default=None)
    strain_selector: tuple[bool, ...] | None = static(as_selector, "strain_selector", default=None)
    consider_underactuation: bool = static(as_switch, "consider_underactuation", default=True)
    consider_hysteresis: bool = static(as_switch, "consider_hysteresis", default=False)
    num_gauss_points: int = static(as_gauss_count, "num_gauss_points", default=5)

    def __check_init__(self) -> None:
        if not isinstance(path := self.symbolic_expression_path, str | os.PathLike | None):
            raise TypeError(
                "`symbolic_expression_path` must be None, a str or a Path; "
                f"got {type(path).__name__}."
            )
