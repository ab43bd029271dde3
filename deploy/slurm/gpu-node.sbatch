#!/bin/bash
# One GPU node, with a worker per GPU. If the job runs out of time, submit it again: it continues.
#   sbatch gpu-node.sbatch segment mars image.zarr cells.zarr --h 2 --sigma 0.4
# Not run by the project: it has had no GPU node.
#SBATCH --job-name=bigseg
#SBATCH --nodes=1
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=64
#SBATCH --mem=256G
#SBATCH --time=04:00:00
#SBATCH --requeue

set -euo pipefail
# Activate bigseg's environment here, with the extra cuda12 or cuda13, unless sbatch inherits it.
echo "For the dashboard: ssh -L 8787:127.0.0.1:8787 $(hostname)"
exec bigseg "$@" --device gpu
