#!/bin/bash
# The smallest job, to try a new installation. From the root of the repository:
#   sbatch jobs/hello.sbatch
#SBATCH --job-name=mpips-hello
#SBATCH --ntasks=4
#SBATCH --time=00:05:00
set -euo pipefail

# To use srun instead: export LAUNCH="srun --mpi=pmix --kill-on-bad-exit" (see docs/guide/slurm.md).
read -ra launch <<<"${LAUNCH:-mpiexec -n $SLURM_NTASKS}"
exec "${launch[@]}" python jobs/hello.py
