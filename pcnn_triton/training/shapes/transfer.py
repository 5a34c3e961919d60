"""Carrying a run's weights over to a network for other classes or parts."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from torch import nn


class NamedAxis(NamedTuple):
    """An axis of a weight, whose last entries each belong to a class or a part."""

    axis: int
    names: Sequence[Hashable]


def carry_over(old: nn.Module, old_axes: dict[str, NamedAxis], new: nn.Module, new_axes: dict[str, NamedAxis]) -> None:
    """Entries whose names the old network lacks keep their initial values."""
    state, initial = old.state_dict(), new.state_dict()
    for key, (axis, names) in new_axes.items():
        old_names = old_axes[key].names
        if names == old_names:
            continue
        source, target = state[key].movedim(axis, 0), initial[key].movedim(axis, 0)
        unnamed = len(target) - len(names)
        target[:unnamed] = source[:unnamed]
        for place, name in enumerate(names):
            if name in old_names:
                target[unnamed + place] = source[unnamed + old_names.index(name)]
        state[key] = initial[key]
    new.load_state_dict(state)
