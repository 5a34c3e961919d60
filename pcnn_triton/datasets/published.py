"""The published sets whose point releases are known to have y up. People copy their layouts, so their classes tell."""

from collections.abc import Iterable

MODELNET, SHAPENET_PART = "ModelNet", "ShapeNetPart"
UP = "y"

_MODELNET10 = "bathtub bed chair desk dresser monitor night_stand sofa table toilet"
_MODELNET40 = (
    f"{_MODELNET10} airplane bench bookshelf bottle bowl car cone cup curtain door flower_pot glass_box guitar "
    "keyboard lamp laptop mantel person piano plant radio range_hood sink stairs stool tent tv_stand vase wardrobe xbox"
)
_SHAPENET_PART = (
    "airplane bag cap car chair earphone guitar knife lamp laptop motorbike mug pistol rocket skateboard table"
)
MODELNET40 = frozenset(_MODELNET40.split())
_BY_CLASSES = {
    frozenset(_MODELNET10.split()): MODELNET,
    MODELNET40: MODELNET,
    frozenset(_SHAPENET_PART.split()): SHAPENET_PART,
}


def with_classes(classes: Iterable[str]) -> str | None:
    """The set that has exactly these classes."""
    return _BY_CLASSES.get(frozenset(name.lower() for name in classes))
