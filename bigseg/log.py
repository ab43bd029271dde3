"""What a run says goes to standard error. `logging.getLogger("bigseg").setLevel("WARNING")` quietens it."""

import logging
import sys


class _ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since progress bars and notebooks replace the stream.
        print(self.format(record), file=sys.stderr, flush=True)


log = logging.getLogger("bigseg")
log.addHandler(_ToStandardError())
log.propagate = False
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)
