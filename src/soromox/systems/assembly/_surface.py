"""What contact sees of an assembly: the outlines of its backbones."""

import warnings

import jax.numpy as jnp
import numpy as np

from soromox.mechanics._skin import Skin
from soromox.native._trees import joined
from soromox.systems.assembly._layout import Layout
from soromox.systems.assembly._members import Member, Members
from soromox.systems.assembly._part import WORLD_NAME

__all__ = ["check_contact", "skin_of"]


def check_contact(members: Members, self_contact: bool) -> None:
    if not members.backbones:
        raise NotImplementedError(
            "Contact acts on the backbones of an assembly, and this one has only rigid bodies."
        )
    if self_contact and len(members.backbones) > 1:
        raise NotImplementedError(
            "The parts of an assembly cannot touch each other, so `self_contact` needs an assembly "
            f"of one backbone; this one has {len(members.backbones)}."
        )
    if shaped := [x.name for x in members if x.part._is_rigid and x.part.model.shape]:
        warnings.warn(
            "Contact acts only on the backbones of an assembly. These rigid bodies pass through "
            f"everything: {', '.join(shaped)}.",
            UserWarning,
            stacklevel=2,
        )


def skin_of(layout: Layout) -> Skin:
    def can_move(name: str) -> bool:
        """Whether the base of that member can."""
        member = layout.members[name]
        if member.joint_coordinates or member.parent == WORLD_NAME:
            return bool(member.joint_coordinates)
        return layout.members[member.parent].has_backbone or can_move(member.parent)

    def of_member(member: Member) -> Skin:
        if not member.has_backbone:
            return Skin(jnp.zeros((1, 2)), jnp.zeros(1), jnp.zeros(1), np.zeros((1, 2), bool))
        skin = member.part.model._skin()
        return skin._replace(hidden=jnp.zeros_like(skin.hidden)) if can_move(member.name) else skin

    skins = [of_member(layout.members[name]) for name in layout.segments]
    sizes = joined([skin[:3] for skin in skins])
    return Skin(*sizes, np.concatenate([skin.caps for skin in skins]))  # type: ignore[call-arg]
