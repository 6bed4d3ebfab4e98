#!/bin/bash
# A topic model. The arguments are those of `mpips train lda`:
#   sbatch --nodes=2 --ntasks=32 jobs/lda.sbatch docword.txt.gz --topics 100 --out run1
# It saves itself before the time limit. Submit it again, at any size, to resume.
#SBATCH --job-name=mpips-lda
#SBATCH --ntasks=4
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --no-kill
set -euo pipefail

# To use srun instead: export LAUNCH="srun --mpi=pmix --kill-on-bad-exit" (see docs/guide/slurm.md).
read -ra launch <<<"${LAUNCH:-mpiexec -n $SLURM_NTASKS}"
# The guard passes warnings on to the ranks, and restarts the job if a rank or a node is lost.
exec mpips guard --restarts 10 "${launch[@]}" mpips train lda "$@"
