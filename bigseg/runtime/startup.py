"""What the clusters that bigseg starts have in common."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

LOOPBACK = "127.0.0.1"
DASHBOARD = f"{LOOPBACK}:8787"
MOST_FAILED_STARTS = 3  # per worker or batch job
# Tasks hold no data that a worker could spill, so one that paused for memory would never go on.
WORKER_SETTINGS = {f"distributed.worker.memory.{step}": False for step in ("target", "spill", "pause")}
_SCHEDULER_SETTINGS = {"distributed.scheduler.allowed-failures": 6, "distributed.admin.low-level-log-length": 1000}


@contextmanager
def quiet_start() -> Iterator[None]:
    import dask

    # A last message to a worker that has ended is logged with a traceback, even once the cluster has closed.
    logging.getLogger("distributed.batched").setLevel(logging.WARNING)
    # Dask warns of a busy dashboard port, and takes another; we print the address anyway.
    with dask.config.set(WORKER_SETTINGS | _SCHEDULER_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Port .* is already in use")
        yield


def throwaway_credentials(folder: Path) -> tuple[Any, dict[str, Any]]:
    """A scheduler runs anyone's code, and loopback is open to every user of the machine."""
    from distributed import Security

    security = Security.temporary()
    (folder / "key.pem").write_text(security.tls_worker_key)
    (folder / "certificate.pem").write_text(security.tls_worker_cert)
    key, certificate = str(folder / "key.pem"), str(folder / "certificate.pem")
    files = {"tls_ca_file": certificate, "tls_worker_cert": certificate, "tls_worker_key": key}
    return security, {"require_encryption": True, **files}
