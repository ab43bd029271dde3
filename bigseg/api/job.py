"""What every public function does around its own work: plan, resume, publish, clean up."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, TypeVar
from uuid import uuid4

from bigseg.errors import BadVoxels, BigsegError
from bigseg.geometry import Triple, triple
from bigseg.io.folder import Folder, MemoryFolder
from bigseg.io.image import Image
from bigseg.log import log
from bigseg.ops.staging import staging_cost
from bigseg.runtime.cluster import Cluster
from bigseg.runtime.lease import Taken
from bigseg.runtime.output import Output
from bigseg.runtime.plan import Cost, Plan, Step, Tiling, make_plan
from bigseg.runtime.run import Run
from bigseg.runtime.session import Session
from bigseg.runtime.workspace import Workspace, fingerprint
from bigseg.version import __version__

T = TypeVar("T")
OUTPUT_FORMAT = 1
_IN_MEMORY = 2**29  # bytes of scratch, for a job that nobody could continue


@dataclass
class Job:
    operation: str
    parameters: dict[str, Any]
    inputs: list[Image]
    shape: tuple[int, ...]  # ends in Z, Y, X; `cost` is that of one such volume
    cost: Cost
    session: Session
    output: Output | None = None
    is_long: bool = False  # whatever the size of its inputs

    @cached_property
    def fingerprint(self) -> str:
        if not self._is_repeatable:
            return fingerprint(uuid4().hex)
        form = self.output and (self.output.is_tiff, self.output.ngff)
        return fingerprint(self.operation, self.parameters, form, [image.fingerprint() for image in self.inputs])

    @property
    def provenance(self) -> dict[str, Any]:
        return {
            "format": OUTPUT_FORMAT,
            "version": __version__,
            "operation": self.operation,
            "parameters": self.parameters,
            "inputs": [image.summary() for image in self.inputs],
            "fingerprint": self.fingerprint,
        }

    def plan(self) -> Plan:
        def cost(tiling: Tiling) -> list[Step]:
            staging = [step for image in self.inputs for step in staging_cost(image, self._cluster.in_this_process)]
            return staging + self.cost(tiling)

        block, resources = self.session.execution.block, self._cluster.resources
        return make_plan(triple(self.shape[-3:]), prod(self.shape[:-3]), cost, block, resources)

    def compute(self, work: Callable[[Run], T]) -> T:
        """For a job without an output. Scratch is memory, or the user's cache, which a cluster's nodes mostly share."""
        from platformdirs import user_cache_path

        plan, scratch = self.plan(), self.session.execution.scratch
        if self._cluster.in_this_process and not (scratch or self._is_repeatable) and plan.scratch_bytes < _IN_MEMORY:
            try:
                return self._started(plan, plan.block, memory := MemoryFolder.new(), lambda: None).execute(work)
            finally:
                memory.remove()
        parent = Folder.at(scratch or user_cache_path("bigseg"))
        try:
            workspace = Workspace(parent / f"bigseg-{self.fingerprint}", self.fingerprint, self.operation)
        except Taken:
            workspace = Workspace(parent / f"bigseg-{uuid4().hex}", self.fingerprint, self.operation)
        with self._running(plan, workspace, None) as run:
            return run.execute(work)

    def write(self, work: Callable[[Run, Folder], Folder]) -> None:
        """`work` writes below the folder that it is given, and returns the file or folder to publish."""
        assert self.output
        output, scratch = self.output, self.session.execution.scratch
        output.require_apart_from(self.inputs)
        if not output.was_interrupted():
            output.require_replaceable()
        plan, workspace = self.plan(), Workspace(output.workspace, self.fingerprint, output.name)
        if output.was_interrupted() and output.holds(self.fingerprint):
            with closing(workspace):
                workspace.discard(everything=True)
                output.finish()
            return
        with self._running(plan, workspace, Folder.at(scratch) if scratch else None) as run:
            output.require_replaceable()
            result = run.execute(lambda run: work(run, workspace.own))
            workspace.lease.renew()
            output.publish(result)

    @property
    def _is_repeatable(self) -> bool:
        """Hashing an array in memory is worth its time only for a job that leaves an output, or is long."""
        return bool(self.output) or self.is_long or not any(image.source.is_held for image in self.inputs)

    @property
    def _cluster(self) -> Cluster:
        return self.session.cluster(prod(self.shape))

    def _started(self, plan: Plan, block: Triple, scratch: Folder, check: Callable[[], None]) -> Run:
        workers = f"{plan.workers} worker(s) with {plan.threads_per_worker} thread(s) each"
        log.info(f"{self.operation}: blocks of {'×'.join(map(str, block))} on {plan.device}; {workers}.")
        self.session.start()
        return Run(self._cluster, scratch, block, self.session.execution.device, check)

    @contextmanager
    def _running(self, plan: Plan, workspace: Workspace, scratch_parent: Folder | None) -> Iterator[Run]:
        execution = self.session.execution
        with closing(workspace):
            block, scratch = workspace.begin(plan.block, scratch_parent, insist=bool(execution.block))
            try:
                yield self._started(plan, block, scratch, workspace.lease.check)
            except Taken:
                raise
            except BaseException as error:
                with suppress(BigsegError):
                    if isinstance(error, BadVoxels) or not self._is_repeatable or not scratch.entries():
                        workspace.discard()
                    else:
                        log.info(f"The finished work is kept in {workspace.root}; repeat the command to continue.")
                raise
            workspace.discard(everything=True)
            if self.output:
                self.output.finish()
