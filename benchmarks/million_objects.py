"""All scores, and all measurements, for a million objects a side that each overlap eight of the other's.

python benchmarks/million_objects.py
"""

import json
import tempfile

import numpy as np
from timing import Watched, describe_machine, print_header, print_row

import bigseg

if __name__ == "__main__":
    describe_machine()
    truth = np.arange(1, 10**6 + 1, dtype=np.uint32).reshape(100, 100, 100).repeat(5, 0).repeat(5, 1).repeat(5, 2)
    with tempfile.TemporaryDirectory() as folder:
        files = f"{folder}/truth.zarr", f"{folder}/found.zarr"
        for labels, file in zip((truth, np.roll(truth, 1, (0, 1, 2))), files, strict=True):
            bigseg.convert(labels, file)
        commands = {
            "evaluate": ["evaluate", *files, "--json"],
            "evaluate --iou 0.05, where matches compete": ["evaluate", *files, "--json", "--iou", 0.05],
            "evaluate --layers": ["evaluate", *files, "--json", "--layers"],
            "measure": ["measure", files[0], f"{folder}/cells.parquet"],
        }
        print_header("Command, in one process", "Seconds", "Peak, MiB")
        for name, arguments in commands.items():
            run = Watched(*arguments)
            assert name == "measure" or json.loads(run.output)["truth_objects"] == 10**6
            print_row(name, f"{run.seconds:.1f}", f"{run.driver / 2**20:,.0f}")
