from abc import abstractmethod
from typing import ClassVar

from bigseg.geometry import Triple
from bigseg.io.volume import Volume
from bigseg.options import Index, Options, Shape, VoxelSize
from bigseg.runtime.devices import Device


class Simulation(Options):
    """A generator of an image and its labels. Both depend on the options alone, never on the blocks."""

    name: ClassVar[str]

    shape: Shape = (64, 256, 256)
    """Z,Y,X in voxels."""
    voxel_size: VoxelSize = (0.5, 0.25, 0.25)
    """Z,Y,X in µm."""
    seed: Index = 0
    """Another seed gives another specimen."""

    @abstractmethod
    def image(self, block: Triple, device: Device) -> Volume: ...

    @abstractmethod
    def truth(self, block: Triple, device: Device) -> Volume: ...

    @property
    @abstractmethod
    def halo(self) -> Triple: ...
