"""One stack per task of a job array. A task that is requeued continues, or finds that it is done.

    sbatch --array=0-99 --cpus-per-task=16 --requeue --wrap "python job_array.py stacks results"

The tests run it, without SLURM.
"""

import os
import sys
from pathlib import Path

import bigseg

stacks, results = map(Path, sys.argv[1:])
stack = sorted(stacks.glob("*.tif"))[int(os.environ["SLURM_ARRAY_TASK_ID"])]
cells = results / f"{stack.stem}.zarr"
if not cells.exists():  # An output appears only once it is whole.
    bigseg.segment(stack, bigseg.Mars(h=2, sigma=0.4), cells)
