"""What a method or a filter gets: one time point of an image, with its voxel size."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

from bigseg.errors import BigsegError
from bigseg.geometry import Spacing
from bigseg.io.image import KnownSizes
from bigseg.io.volume import Volume
from bigseg.wording import option

LONGEST_REACH = 250  # voxels


@dataclass(frozen=True)
class Stack:
    """One time point of an image, with the other inputs at that time."""

    image: Volume
    """The chosen channel or, for a method that takes "channels", the first of them."""
    voxel_size: KnownSizes
    mask: Volume | None = None
    """True where there may be objects."""
    seeds: Volume | None = None
    """Labels from which the objects grow, for a method that takes "seeds"."""
    channels: Sequence[Volume] = ()
    """All the chosen channels, for a method that takes "channels"."""
    findings: dict[str, Any] = field(default_factory=dict, compare=False)
    """What a method chose or found. It goes into the output's record."""

    @property
    def key_parts(self) -> tuple[Any, ...]:
        """What a stage that holds the stack is known by."""
        return self.image, self.voxel_size, self.mask, self.seeds, self.channels

    @property
    def spacing(self) -> Spacing:
        """In µm or, where the voxel size is unknown, in voxels. A single slice has no thickness, and counts as 1."""
        unknown = [
            axis for axis, size, n in zip("ZYX", self.voxel_size, self.image.shape, strict=True) if not size and n > 1
        ]
        if unknown and any(self.voxel_size):
            raise BigsegError(
                f"The voxel size along {' and '.join(unknown)} is unknown. Give {option('voxel_size', like='Z,Y,X')}."
            )
        z, y, x = (size or 1.0 for size in self.voxel_size)
        return z, y, x

    def in_voxels(self, length: float) -> Spacing:
        """0 along an axis of one voxel."""
        if not length:
            return 0.0, 0.0, 0.0
        z, y, x = (length / size if n > 1 else 0.0 for size, n in zip(self.spacing, self.image.shape, strict=True))
        if max(z, y, x) > LONGEST_REACH:
            raise BigsegError(
                f"A length of {length:g} spans {max(z, y, x):,.0f} voxels; the limit is {LONGEST_REACH}. "
                f"Check it against the voxel size, {self.spacing}."
            )
        return z, y, x

    @property
    def finest(self) -> float:
        """The shortest side of a voxel, along the axes that have more than one."""
        return min((size for size, n in zip(self.spacing, self.image.shape, strict=True) if n > 1), default=1.0)

    def voxels_in(self, volume: float) -> float:
        return volume and volume / prod(self.spacing)
