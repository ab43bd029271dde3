#!/bin/bash
# A small, long job for the driver, which submits short worker jobs and replaces each one that ends.
#   sbatch many-nodes.sbatch segment mars image.zarr cells.zarr --cluster ../clusters/slurm-cpu.toml
# The tests run this script on a one-node SLURM.
#SBATCH --job-name=bigseg-driver
#SBATCH --nodes=1
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=2-00:00:00
#SBATCH --requeue

set -euo pipefail
# The workers' jobs must not inherit this job's size.
unset SLURM_MEM_PER_NODE SLURM_MEM_PER_CPU SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK
exec bigseg "$@"
