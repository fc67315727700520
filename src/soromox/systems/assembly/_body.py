"""The body of an assembly. `RobotBody` says what each method means."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, final

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from soromox.actuation.cable import Cable
from soromox.environment.interface import Anatomy, solid_body_of
from soromox.environment.loads.interface import check_on_backbone
from soromox.environment.solids.interface import Shape
from soromox.mechanics.interface import (
    Chain,
    Coordinates,
    Frame,
    Host,
    Located,
    Place,
    Places,
    Pose,
    Scalar,
    Site,
    Skin,
    State,
    Sweep,
    body_of,
    sweep,
)
from soromox.native import fuse
from soromox.native.interface import filtered_jit, map_over, take
from soromox.systems.assembly._joints import all_within_limits
from soromox.systems.assembly._layout import Layout
from soromox.systems.assembly._members import Members
from soromox.systems.assembly._rest import start_coordinates
from soromox.systems.assembly._surface import anatomy_of, skin_of
from soromox.systems.base._body import SerialBody

if TYPE_CHECKING:
    from soromox.systems.assembly._assembly import Assembly

__all__ = ["BranchedBody"]


@final
class BranchedBody(SerialBody):
    robot: "Assembly"
    has_parts = True

    @property
    def size(self) -> Scalar:
        return _extent(self.robot)

    def chain(self) -> Chain:
        return _chain(self.robot)

    def skin(self) -> Skin:
        return skin_of(Layout(self.robot))

    def anatomy(self) -> Anatomy:
        return anatomy_of(Layout(self.robot), self.chain())

    def shapes(self) -> list[Shape]:
        members = Members(self.robot)
        of_bodies = [x.part.model.shape for x in members if x.part._is_rigid]
        of_rods = [solid_body_of(rod.part.model).shapes() for rod in members.backbones]
        return [shape for shapes in (*of_bodies, *of_rods) for shape in shapes]

    def initial_guess(self) -> Coordinates:
        return start_coordinates(self.robot)

    def sweep(self, q: Coordinates) -> Sweep:
        return _sweep(self.robot, q)

    def places(self, places: Sequence[Place]) -> Places:
        layout = Layout(self.robot)
        return layout.places(self.chain(), [layout.members.site("s", x) for x in places])

    def frame(self, q: Coordinates, place: Place) -> Frame:
        return self.locate(q, [place]).frame()

    def at_tips(self, q: Coordinates, view: Callable[[Frame], Array]) -> Array:
        """Without a backbone, the frames of the rigid bodies stand in for the tips."""
        layout, swept = Layout(self.robot), self.sweep(q)
        names = [member.name for member in layout.members.backbones] or list(layout.segments)
        segments = np.concatenate([layout.segments[name] for name in names], dtype=np.int32)

        def at_tip(segment: Int[Array, ""]) -> Array:
            return view(Located.of(swept, swept.chain.section(segment, jnp.ones(()))).frame())

        return map_over(at_tip, segments)

    def backbone(self, q: Coordinates, num_points: int) -> dict[str, Array]:
        """Each robot's own poses, moved so that the first lies where it does in the assembly."""

        def of_part(name: str, robot: Host, own: slice) -> Array:
            poses = Pose.from_matrix(body_of(robot).backbone(q[own], num_points))  # type: ignore[arg-type]
            move = take(self.locate(q, [Site(name, 0.0)]).poses(), 0) @ take(poses, 0).inverse()
            return map_over(lambda pose: (move @ pose).matrix(), poses)

        return {name: of_part(name, *backbone) for name, backbone in self.backbones().items()}

    def backbones(self) -> dict[str, tuple[Host, slice]]:
        return {x.name: (x.part.model, x.model_coordinates) for x in Members(self.robot).backbones}

    def within_limits(self, q: Coordinates) -> Coordinates:
        return all_within_limits(Members(self.robot), q)

    def cut_at(self, place: Place) -> tuple[Int[Array, ""], Scalar, Bool[Array, " segment"]]:
        for where, actuator, _ in self.robot._actuation().every_actuator():
            if isinstance(actuator, Cable) and where.startswith("robot["):
                raise ValueError(
                    f"`section_wrench` does not see the cable `{where}` of an inner assembly. "
                    "Give that cable to the outermost one."
                )
        return Layout(self.robot).cut_at(Members(self.robot).site("s", place))

    def check_place(self, name: str, place: Place, within: bool = True) -> None:
        members = Members(self.robot)
        site = members.site(name, place)
        if within and not isinstance(place, Site):
            check_on_backbone(name, place, members[site.part].part.model.segment_length)

    def check_parts(self, name: str, parts: Sequence[str] | None) -> None:
        for part in parts or ():
            Members(self.robot).site(name, Site(part))

    def check_contact(self) -> None:
        members = Members(self.robot)
        lacks_mesh = any(x.part._is_rigid and x.part.model._missing_meshes for x in members)
        if not (members.backbones or self.shapes() or lacks_mesh):  # The scene names such a mesh.
            raise ValueError(
                "Contact needs something that can touch, and this assembly has neither a backbone "
                "nor a body with a `shape`."
            )


# These two are jitted so that a kernel traces and evaluates each once, however often it asks.
@filtered_jit
def _chain(assembly: "Assembly") -> Chain:
    """An assembly's payloads are among its members, so its description has them already."""
    return assembly._describe()


@filtered_jit
def _sweep(assembly: "Assembly", q: Coordinates) -> Sweep:
    return sweep(_chain(assembly), State.at_rest(q))


@fuse
def _extent(assembly: "Assembly") -> Scalar:
    return _chain(assembly).extent
