"""Jobs whose result is an image: written to the output or, without one, returned in memory."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from typing import Any

import numpy as np

from bigseg.errors import BigsegError
from bigseg.io.folder import Folder
from bigseg.io.image import Image
from bigseg.io.layout import Level
from bigseg.io.memory import HeldArray
from bigseg.io.opening import open_whole
from bigseg.io.selection import Selection
from bigseg.io.volume import Volume
from bigseg.io.writers.ome_zarr import Description, write_group
from bigseg.io.writers.tiff import OME_SUFFIXES, tiff_type, write_tiff
from bigseg.io.zarr_arrays import ZarrArray
from bigseg.ops.write import Original, write_pyramid, write_to_memory
from bigseg.pipelines.job import Job
from bigseg.runtime import limits
from bigseg.runtime.execution import Execution
from bigseg.runtime.outputs.image import UNSEALED, Output, Writing
from bigseg.runtime.plan import Plan
from bigseg.runtime.run import Run
from bigseg.runtime.session import Session, session_for

Path = str | os.PathLike[str]
Frames = Callable[[Run], list[Volume]]


@dataclass(frozen=True)
class Product:
    """An image to make. `frames` gives a volume for each of its time points and channels."""

    operation: str
    parameters: dict[str, Any]
    inputs: list[Image]
    description: Description
    dtype: np.dtype
    frames: Frames
    findings: dict[str, Any] = field(default_factory=dict)  # what `frames` found out, for the record
    # Stores more than voxels: in the Zarr group or, given None, in the entries for the record that it returns.
    attach: Callable[[Run, Folder | None, str], dict[str, Any]] = lambda run, group, ngff: {}
    # Asked after `frames`: the OME-Zarr of which the image is a copy in most places, if there is one.
    original: Callable[[Run], Original | None] = lambda run: None

    def job(self, output: Output | None, session: Session) -> Job:
        if output and output.is_tiff and not self.description.is_labels:
            tiff_type(self.dtype)
        if output:
            output.expect(self.operation, self.description.is_labels)
        return Job(self.operation, self.parameters, self.inputs, self.description.shape, session, output)

    def plan(self, output: Output | None, session: Session) -> Plan:
        product = self.fitted(output)
        job = product.job(output, session)
        return job.plan_writing(partial(product._write, job, output)) if output else job.plan(product._load)

    def deliver(self, out: Path | None, writing: Writing, execution: Execution, client: Any) -> Image | Plan:
        with session_for(execution, client) as session:
            output = None if out is None else Output(out, writing.overwrite, writing.ngff)
            return self.plan(output, session) if execution.dry_run else self.make(output, session)

    def fitted(self, output: Output | None) -> "Product":
        return replace(self, description=output.described(self.description)) if output else self

    def make(self, output: Output | None, session: Session, keep_if_same: bool = False) -> Image:
        """`keep_if_same` is for one of several outputs, which an interrupted call may have finished."""
        product = self.fitted(output)
        job = product.job(output, session)
        if output:
            is_there = output.is_kept(job.fingerprint) or (keep_if_same and output.holds(job.fingerprint))
            if not is_there or output.was_interrupted():
                job.write(partial(product._write, job, output))
            return open_whole(output.name, Selection())
        self._require_room()
        return self.description.image(HeldArray(job.compute(self._load), is_result=True), self._provenance(job))

    def _levels(self, output: Output | None) -> list[Level]:
        return self.description.levels if output and not output.is_tiff else self.description.levels[:1]

    def _provenance(self, job: Job) -> dict[str, Any]:
        """`numbered` says that bigseg gave the ids, so that the background is 0; a copy inherits it."""
        is_copy = self.operation == "convert"
        numbered = (self.inputs[0].provenance or {}).get("numbered", False) if is_copy else self.description.is_labels
        own = self.description.record | {"numbered": numbered}
        return job.provenance | own | self.findings | ({"checksum": UNSEALED} if job.output else {})

    def _write(self, job: Job, output: Output, run: Run, folder: Folder) -> Folder:
        volumes, levels = self.frames(run), self._levels(output)
        original = None if output.is_tiff else self.original(run)
        write_pyramid(run, folder / "result", self.description, volumes, levels, output.is_tiff, original)
        self.findings.update(self.attach(run, None if output.is_tiff else folder / "result", self.description.ngff))
        return run.decide(partial(self._finish, job, output, folder))

    def _finish(self, job: Job, output: Output, folder: Folder) -> Folder:
        """Adds what the driver writes, and returns the file or folder to publish."""
        if not output.is_tiff:
            write_group(folder / "result", self.operation, self.description, self._provenance(job))
            return folder / "result"
        image = self.description.image(ZarrArray(folder / "result/0", is_ours=True), self._provenance(job))
        write_tiff(image, (folder / "result.tif").path, is_ome=output.name.lower().endswith(OME_SUFFIXES))
        return folder / "result.tif"

    def _load(self, run: Run) -> np.ndarray:
        volumes = self.frames(run)
        self.findings.update(self.attach(run, None, self.description.ngff))
        return write_to_memory(run, self.description, volumes)

    def _require_room(self) -> None:
        if (size := prod(self.description.shape) * self.dtype.itemsize) > limits.memory().amount / 2:
            from dask.utils import format_bytes

            raise BigsegError(f"The result takes {format_bytes(size)}, too much to hold in memory. Give out=.")
