#!/bin/bash
# A pipelined classifier. The arguments are those of jobs/pipeline.py:
#   sbatch --nodes=4 --ntasks=4 jobs/pipeline.sbatch --width 2048 --out run1
# It saves itself before the time limit. Submit it again, at any size, to resume.
#SBATCH --job-name=mpips-pipeline
#SBATCH --ntasks=4
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --no-kill
set -euo pipefail

# To use srun instead: export LAUNCH="srun --mpi=pmix --kill-on-bad-exit" (see docs/guide/slurm.md).
read -ra launch <<<"${LAUNCH:-mpiexec -n $SLURM_NTASKS}"
# The guard passes warnings on to the ranks, and restarts the job if a rank or a node is lost.
exec mpips guard --restarts 10 "${launch[@]}" python jobs/pipeline.py "$@"
