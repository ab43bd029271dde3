"""What every public function does around its own work: plan, start a cluster, resume, publish, clean up."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

from bigseg.errors import BadVoxels, BigsegError
from bigseg.geometry import Triple
from bigseg.io.folder import Folder
from bigseg.io.image import Image
from bigseg.io.memory import HeldArray
from bigseg.log import log
from bigseg.ops.staging import staging_cost
from bigseg.runtime.batch import Batch
from bigseg.runtime.cluster import Cluster, Existing, connected
from bigseg.runtime.embedded import Embedded
from bigseg.runtime.execution import Execution
from bigseg.runtime.lease import Taken
from bigseg.runtime.output import Output
from bigseg.runtime.plan import Cost, Plan, Step, Tiling, make_plan
from bigseg.runtime.run import Run
from bigseg.runtime.workspace import Workspace, fingerprint
from bigseg.version import __version__

T = TypeVar("T")
OUTPUT_FORMAT = 1


@dataclass
class Job:
    operation: str
    parameters: dict[str, Any]
    inputs: list[Image]
    shape: Triple
    frames: int
    cost: Cost
    execution: Execution
    client: Any = None
    output: Output | None = None
    fingerprint: str = field(init=False, default="")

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
        with self._cluster() as cluster:
            return self._plan(cluster)

    def compute(self, work: Callable[[Run], T]) -> T:
        """For a job without an output. Its scratch is the user's cache folder, which a cluster's nodes mostly share."""
        from platformdirs import user_cache_path

        with self._cluster() as cluster:
            plan = self._plan(cluster)
            is_repeatable = not any(isinstance(image.source, HeldArray) for image in self.inputs)
            self.fingerprint = self.identify() if is_repeatable else fingerprint(uuid4().hex)
            parent = Folder.at(self.execution.scratch or user_cache_path("bigseg"))
            try:
                workspace = Workspace(parent / f"bigseg-{self.fingerprint}", self.fingerprint, self.operation)
            except Taken:
                workspace = Workspace(parent / f"bigseg-{uuid4().hex}", self.fingerprint, self.operation)
            with self._running(cluster, plan, workspace, None, is_repeatable) as run:
                return run.execute(work)

    def write(self, work: Callable[[Run, Folder], Folder]) -> None:
        """`work` writes below the folder that it is given, and returns the file or folder to publish."""
        assert self.output
        output = self.output
        output.require_apart_from(self.inputs)
        if not output.was_interrupted():
            output.require_replaceable()
        with self._cluster() as cluster:
            plan = self._plan(cluster)
            self.fingerprint = self.identify()
            workspace = Workspace(output.workspace, self.fingerprint, output.name)
            if output.was_interrupted() and output.holds(self.fingerprint):
                with closing(workspace):
                    workspace.discard(everything=True)
                    output.finish()
                return
            scratch = Folder.at(self.execution.scratch) if self.execution.scratch else None
            with self._running(cluster, plan, workspace, scratch, keep_on_failure=True) as run:
                output.require_replaceable()
                result = run.execute(lambda run: work(run, workspace.own))
                workspace.lease.renew()
                output.publish(result)

    def identify(self) -> str:
        is_tiff = bool(self.output and self.output.is_tiff)
        return fingerprint(self.operation, self.parameters, is_tiff, [image.fingerprint() for image in self.inputs])

    @contextmanager
    def _cluster(self) -> Iterator[Cluster]:
        execution = self.execution
        names_cluster = execution.scheduler or execution.cluster or execution.sizes_own_cluster
        if self.client is not None and names_cluster:
            raise BigsegError("Give either client= or the options that choose a cluster, not both.")
        if execution.scheduler:
            with connected(execution.scheduler) as client:
                yield Existing(client, execution.device)
        elif execution.cluster:
            yield Batch(execution.cluster, execution.device)
        elif not names_cluster and (client := self.client or _current_client()):
            yield Existing(client, execution.device)
        else:
            yield Embedded(execution, self.frames * prod(self.shape))

    def _plan(self, cluster: Cluster) -> Plan:
        def cost(tiling: Tiling) -> list[Step]:
            staging = [step for image in self.inputs for step in staging_cost(image, cluster.in_this_process)]
            return staging + self.cost(tiling)

        return make_plan(self.shape, self.frames, cost, self.execution.block, cluster.resources)

    @contextmanager
    def _running(
        self, cluster: Cluster, plan: Plan, workspace: Workspace, scratch_parent: Folder | None, keep_on_failure: bool
    ) -> Iterator[Run]:
        with closing(workspace):
            block, scratch = workspace.begin(plan.block, scratch_parent, insist=bool(self.execution.block))
            try:
                with cluster.running(), self._profiling(cluster.client):
                    workers = f"{plan.workers} worker(s) with {plan.threads_per_worker} thread(s) each"
                    log.info(f"{self.operation}: blocks of {'×'.join(map(str, block))} on {plan.device}; {workers}.")
                    log.info(f"Dashboard: {cluster.client.dashboard_link}")
                    yield Run(cluster, scratch, block, self.execution.device, workspace.lease.check)
            except Taken:
                raise
            except BaseException as error:
                with suppress(BigsegError):
                    if isinstance(error, BadVoxels) or not keep_on_failure or not scratch.entries():
                        workspace.discard()
                    else:
                        log.info(f"The finished work is kept in {workspace.root}; repeat the command to continue.")
                raise
            workspace.discard(everything=True)
            if self.output:
                self.output.finish()

    @contextmanager
    def _profiling(self, client: Any) -> Iterator[None]:
        with ExitStack() as stack:
            if path := self.execution.profile:
                from distributed import performance_report

                if not Path(path).absolute().parent.is_dir() or Path(path).is_dir():
                    raise BigsegError(f"Cannot write the profile {path}: name a file in a folder that exists.")
                stack.enter_context(client.as_current())
                stack.enter_context(performance_report(filename=path, mode="inline"))
            yield


def _current_client() -> Any:
    from distributed import Client

    try:
        return Client.current()
    except ValueError:
        return None
