#!/bin/bash
# One CPU node. If the job runs out of time, submit it again: it continues.
#   sbatch cpu-node.sbatch segment mars image.zarr cells.zarr --h 2 --sigma 0.4
# The tests run this script on a one-node SLURM.
#SBATCH --job-name=bigseg
#SBATCH --nodes=1
#SBATCH --cpus-per-task=32
#SBATCH --mem=64G
#SBATCH --time=08:00:00
#SBATCH --requeue

set -euo pipefail
# Activate bigseg's environment here, unless sbatch inherits it.
echo "For the dashboard: ssh -L 8787:127.0.0.1:8787 $(hostname)"
exec bigseg "$@"
