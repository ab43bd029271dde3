"""What every public function does around its own work: plan, resume, publish, clean up."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar
from uuid import uuid4

from bigseg.errors import BadVoxels, BigsegError, Denied
from bigseg.geometry import Triple
from bigseg.io.folder import Folder, MemoryFolder
from bigseg.io.image import Image
from bigseg.io.locations import folder_at
from bigseg.log import log
from bigseg.runtime.clusters.cluster import Cluster
from bigseg.runtime.gpu.devices import Device
from bigseg.runtime.outputs.guard import Inputs
from bigseg.runtime.outputs.target import Target
from bigseg.runtime.plan import Plan, Step
from bigseg.runtime.planning import PlanningRun
from bigseg.runtime.run import Run
from bigseg.runtime.scratch.lease import Taken
from bigseg.runtime.scratch.leftovers import sweep
from bigseg.runtime.scratch.workspace import OWNER, Workspace, cache_folder, fingerprint
from bigseg.runtime.session import Placement, Session
from bigseg.version import __version__
from bigseg.wording import either, option

T = TypeVar("T")
OUTPUT_FORMAT = 1
_IN_MEMORY = 2**29  # bytes of scratch, for a job that nobody could continue


@dataclass
class Job:
    """One call's work on its inputs. The work is a function of a `Run`, and is called for the plan as well."""

    operation: str
    parameters: dict[str, Any]
    inputs: list[Image]
    shape: tuple[int, ...]  # ends in Z, Y, X, by which the block is chosen
    session: Session
    output: Target | None = None
    is_long: bool = False  # whatever the size of its inputs
    device: Device = "cpu"  # once it has started

    @cached_property
    def fingerprint(self) -> str:
        if not self._is_repeatable:
            return fingerprint(uuid4().hex)
        inputs = [own for own, _ in self._watched.watch()]
        return fingerprint(self.operation, self.parameters, self.output and self.output.form, inputs)

    @property
    def provenance(self) -> dict[str, Any]:
        return {
            "format": OUTPUT_FORMAT,
            "version": __version__,
            "operation": self.operation,
            "parameters": self.parameters,
            "inputs": [image.summary() for image in self.inputs],
            "fingerprint": self.fingerprint,
            "device": self.device,
        }

    def plan(self, work: Callable[[Run], Any]) -> Plan:
        """The plan of `compute(work)`."""
        return self._placed(work).plan

    def plan_writing(self, work: Callable[[Run, Folder], Folder]) -> Plan:
        """The plan of `write(work)`."""
        return self.plan(lambda run: work(run, run.scratch))

    def compute(self, work: Callable[[Run], T]) -> T:
        """For a job without an output. Scratch is memory, or the user's cache."""
        placement, scratch, work = self._placed(work), self._scratch_parent(), self._checked(work)
        plan = placement.plan
        if not (plan.on_dask or scratch or self._is_repeatable) and plan.scratch_bytes < _IN_MEMORY:
            memory = MemoryFolder.new()
            try:
                with self._started(placement, plan.block, memory, lambda: None) as run:
                    return run.execute(work)
            finally:
                memory.remove()
        parent = scratch or cache_folder()
        sweep(parent)
        try:
            workspace = Workspace(parent / f"bigseg-{self.fingerprint}", self._work_name(plan), self.operation)
        except (Taken, Denied):
            workspace = Workspace(parent / f"bigseg-{uuid4().hex}", self._work_name(plan), self.operation)
        with self._running(placement, workspace, None) as run:
            return run.execute(work)

    def write(self, work: Callable[[Run, Folder], Folder]) -> None:
        """`work` writes below the folder that it is given, and returns the file or folder to publish."""
        assert self.output
        output, scratch = self.output, self._scratch_parent()
        output.require_apart_from(self._watched)
        self._watched.require_outside(output.workspace, f"The unfinished work of {output.name}")
        self._watched.require_not_around(output.workspace, f"The unfinished work of {output.name}")
        if not output.was_interrupted():
            output.require_replaceable()
        placement = self._placed(lambda run: work(run, run.scratch))
        workspace = Workspace(output.workspace, self._work_name(placement.plan), output.name)
        if output.was_interrupted() and output.holds(self.fingerprint):
            with closing(workspace):
                workspace.discard(everything=True)
                output.finish()
            return

        def build(run: Run) -> Folder:
            result = work(run, workspace.own)
            output.seal(result, run)
            return result

        with self._running(placement, workspace, scratch) as run:
            output.require_replaceable()
            result = run.execute(self._checked(build))
            workspace.lease.renew()
            output.publish(result)

    def _placed(self, work: Callable[[Run], Any]) -> Placement:
        def planner(cluster: Cluster, block: Triple) -> list[Step]:
            return PlanningRun(cluster, block, self._sources).steps_of(work)

        return self.session.place(self.shape, planner)

    def _work_name(self, plan: Plan) -> str:
        """The CPU never continues a GPU's work: its blocks are too large, and its records may come from a bad card."""
        return fingerprint(self.fingerprint, "gpu") if plan.on_gpu else self.fingerprint

    @cached_property
    def _watched(self) -> Inputs:
        return Inputs(self.inputs, with_memory=self._is_repeatable)

    def _checked(self, work: Callable[[Run], T]) -> Callable[[Run], T]:
        """`work`, which fails if an input has changed by its end."""
        self._watched.watch()

        def checked(run: Run) -> T:
            result = work(run)
            self._watched.require_unchanged()
            return result

        return checked

    def _scratch_parent(self) -> Folder | None:
        name = self.session.execution.scratch
        if not name:
            return None
        scratch, given = folder_at(name), option("scratch", name)
        if not scratch.is_writable:
            raise BigsegError(f"Cannot write to {given}: it must be on a file system or on S3.")
        if self.output and self.output.replaces(scratch):
            raise BigsegError(f"{given} lies inside the output {self.output.name}. Choose another folder.")
        self._watched.require_not_around(scratch, given)
        return scratch

    @property
    def _is_repeatable(self) -> bool:
        """Hashing an array in memory is worth its time only for a job that leaves an output, or is long."""
        return bool(self.output) or self.is_long or not any(image.source.is_held for image in self.inputs)

    @property
    def _sources(self) -> list[Any]:
        return [source for image in self.inputs for source in image.sources]

    @contextmanager
    def _started(
        self, placement: Placement, block: Triple, scratch: Folder, check: Callable[[], None]
    ) -> Iterator[Run]:
        """`block` is the plan's, or that of the run which this one continues."""
        plan = replace(placement.plan, block=block)
        with self.session.running(replace(placement, plan=plan), self.operation):
            self.device = "gpu" if plan.on_gpu else "cpu"
            yield Run(placement.cluster, scratch, block, self.device, check, self._sources)

    @contextmanager
    def _running(self, placement: Placement, workspace: Workspace, scratch_parent: Folder | None) -> Iterator[Run]:
        block, is_block_given = placement.plan.block, bool(self.session.execution.block)
        with closing(workspace):
            block, scratch = workspace.begin(block, scratch_parent, is_block_given, self._is_repeatable)
            try:
                with self._started(placement, block, scratch, workspace.lease.check) as run:
                    yield run
            except Taken:
                raise
            except BaseException as error:
                with suppress(BigsegError):
                    has_work = set(scratch.entries()) - {OWNER}
                    if isinstance(error, BadVoxels) or not (self._is_repeatable and has_work):
                        workspace.discard()
                    else:
                        again = either(python="repeat the call", command="repeat the command")
                        log.info(f"The finished work is kept in {workspace.root}; {again} to continue.")
                raise
            workspace.discard(everything=True)
            if self.output:
                self.output.finish()
