"""One run at a time per output. A lease that its holder keeps renewing works on any file system, and on S3."""

import json
import socket
import threading
import time
from typing import Any

import psutil

from bigseg.errors import BigsegError
from bigseg.io.folder import Folder
from bigseg.log import log

_NAME = "lease"
RENEWAL_SECONDS = 2
EXPIRY_SECONDS = 20


class Taken(BigsegError):
    pass


class Lease:
    def __init__(self, folder: Folder, subject: str) -> None:
        self._folder, self._subject = folder, subject
        self._lock, self._released = threading.Lock(), threading.Event()
        process = psutil.Process()
        self._holder = {"host": socket.gethostname(), "process": process.pid, "since": process.create_time()}
        held, self._version = folder.read_versioned(_NAME)
        if held is not None:
            self._wait_for_expiry(held)
        self.renew()
        threading.Thread(target=self._keep, name="bigseg lease", daemon=True).start()

    def renew(self) -> None:
        with self._lock:
            if self._version and not self._released.is_set():
                content = json.dumps(self._holder | {"renewed": time.time()}).encode()
                self._version = self._folder.write(_NAME, content, if_version=self._version)
        self.check()

    def check(self) -> None:
        if not self._version:
            raise Taken(f"Another run is writing {self._subject}.")

    def release(self) -> None:
        with self._lock:
            self._released.set()
            if self._version and self._folder.read_versioned(_NAME)[1] == self._version:
                self._folder.write(_NAME, None)

    def _keep(self) -> None:
        while self._version and not self._released.wait(RENEWAL_SECONDS):
            try:
                self.renew()
            except BigsegError:
                continue  # `check` reports a lost lease, and the tasks report a full disk

    def _wait_for_expiry(self, held: bytes) -> None:
        try:
            holder = json.loads(held)
        except ValueError:
            return
        taken = Taken(f"Another run (process {holder['process']} on {holder['host']}) is writing {self._subject}.")
        if holder["host"] == self._holder["host"]:
            if _is_running(holder):
                raise taken
            return
        log.info(f"A run on {holder['host']} was writing {self._subject}; waiting to see whether it still is.")
        for _ in range(EXPIRY_SECONDS):
            time.sleep(1)
            if self._folder.read_versioned(_NAME)[1] != self._version:
                raise taken


def _is_running(holder: dict[str, Any]) -> bool:
    try:
        process = psutil.Process(holder["process"])
        return abs(process.create_time() - holder["since"]) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
