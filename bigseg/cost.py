"""What a task takes. A stage declares it where it runs, and the plan adds up the declarations."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class Cost:
    """An upper estimate for one task, or for reading one box of a volume. Sizes are in bytes.

    The sum of two costs is that of a task that does both, one after the other.
    """

    memory: float = 0
    """What the kernels need while they work on a block, on the device where they run."""
    host_memory: float = 0
    """What the task holds on the host from its start to its end."""
    resident: float = 0
    """What a worker holds once for all its threads, such as a network."""
    largest_array: int = 0
    """The number of voxels in the largest array that a kernel sees."""
    kernel_seconds: float = 0
    """The time on one core of the work that a GPU would take over."""
    host_seconds: float = 0
    """The time on one core of any lengthy work besides that."""
    scratch: float = 0
    """What the task leaves in scratch."""
    files: float = 0
    """The number of files that the task writes besides its record."""
    needs_torch: bool = False
    """Whether it runs a PyTorch network. On a GPU, a worker's threads then take turns, with a batch each."""
    has_seams: bool = False
    """Whether its blocks must be stitched, so that fewer and larger ones are quicker."""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            memory=max(self.memory, other.memory),
            host_memory=self.host_memory + other.host_memory,
            resident=max(self.resident, other.resident),
            largest_array=max(self.largest_array, other.largest_array),
            kernel_seconds=self.kernel_seconds + other.kernel_seconds,
            host_seconds=self.host_seconds + other.host_seconds,
            scratch=self.scratch + other.scratch,
            files=self.files + other.files,
            needs_torch=self.needs_torch or other.needs_torch,
            has_seams=self.has_seams or other.has_seams,
        )

    @property
    def seconds(self) -> float:
        return self.kernel_seconds + self.host_seconds

    def repeated(self, times: float) -> "Cost":
        """The cost of doing it so many times in a row, which takes no more memory."""
        return replace(
            self,
            kernel_seconds=times * self.kernel_seconds,
            host_seconds=times * self.host_seconds,
            scratch=times * self.scratch,
            files=times * self.files,
        )


NO_COST = Cost()
