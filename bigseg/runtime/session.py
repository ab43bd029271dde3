"""One cluster for all the jobs of a call: it is chosen by the first, and started only when one has work to do."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from bigseg.errors import BigsegError
from bigseg.log import log
from bigseg.runtime.batch import Batch
from bigseg.runtime.cluster import Cluster, Existing, connected
from bigseg.runtime.embedded import Embedded
from bigseg.runtime.execution import Execution


class Session:
    def __init__(self, execution: Execution, client: Any, stack: ExitStack) -> None:
        self.execution, self._client, self._stack = execution, client, stack
        self._cluster: Cluster | None = None
        self._is_running = False

    def cluster(self, voxels: int) -> Cluster:
        self._cluster = self._cluster or self._choose(voxels)
        return self._cluster

    def start(self) -> None:
        assert self._cluster
        if not self._is_running:
            self._stack.enter_context(self._cluster.running())
            self._is_running = True
            log.info(f"Dashboard: {self._cluster.client.dashboard_link}")
            if self.execution.profile:
                from distributed import performance_report

                self._stack.enter_context(self._cluster.client.as_current())
                self._stack.enter_context(performance_report(filename=self.execution.profile, mode="inline"))

    def _choose(self, voxels: int) -> Cluster:
        execution = self.execution
        if (path := execution.profile) and (not Path(path).absolute().parent.is_dir() or Path(path).is_dir()):
            raise BigsegError(f"Cannot write the profile {path}: name a file in a folder that exists.")
        if path and Path(path).exists() and b"Dask Performance Report" not in Path(path).read_bytes():
            raise BigsegError(f"{path} exists and is no performance report. Choose another name for the profile.")
        names_cluster = execution.scheduler or execution.cluster or execution.sizes_own_cluster
        if self._client is not None and names_cluster:
            raise BigsegError("Give either client= or the options that choose a cluster, not both.")
        if execution.scheduler:
            return Existing(self._stack.enter_context(connected(execution.scheduler)), execution.device)
        if execution.cluster:
            return Batch(execution.cluster, execution.device)
        if not names_cluster and (client := self._client or _current_client()):
            return Existing(client, execution.device)
        return Embedded(execution, voxels)


@contextmanager
def session_for(execution: Execution, client: Any) -> Iterator[Session]:
    """One public function lends another its session as `client`."""
    with ExitStack() as stack:
        yield client if isinstance(client, Session) else Session(execution, client, stack)


def _current_client() -> Any:
    from distributed import Client

    try:
        return Client.current()
    except ValueError:
        return None
