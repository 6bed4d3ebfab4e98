#!/bin/bash
# Runs any mpips job to its end, over as many time slots as it needs. The first argument is the
# job's checkpoint folder, and the rest is its command:
#   sbatch jobs/requeue.sbatch run1 mpips train linear train.svm --out run1
#   sbatch jobs/requeue.sbatch run2 python my_job.py
# It gives up, with status 75, after MAX_REQUEUES (20) requeues.
#SBATCH --job-name=mpips
#SBATCH --ntasks=4
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

if (($# < 2)); then
    echo "usage: sbatch requeue.sbatch CHECKPOINT_FOLDER COMMAND..." >&2
    exit 2
fi
folder=$1
shift
requeues=${SLURM_RESTART_COUNT:-0}
# To use srun instead: export LAUNCH="srun --mpi=pmix --kill-on-bad-exit" (see docs/guide/slurm.md).
read -ra launch <<<"${LAUNCH:-mpiexec -n $SLURM_NTASKS}"

mpips guard --restarts 10 "${launch[@]}" "$@" &
launcher=$!
cancelled=0
trap 'kill -USR1 $launcher; interrupted=1 cancelled=1' TERM
trap 'kill -USR1 $launcher; interrupted=1' USR1
interrupted=1
while ((interrupted)); do
    interrupted=0
    wait $launcher
    status=$?
done

# After scancel the job has saved itself, and ends for good.
((!cancelled && status == 75)) || exit $status
if [[ ! -e $folder/resume ]]; then
    echo "the job stopped early, but $folder is not its checkpoint folder" >&2
    exit $status
fi
if ((requeues >= ${MAX_REQUEUES:-20})); then
    echo "not finished after $requeues requeues; submit the job again to go on" >&2
    exit 75
fi
echo "saved in $folder; requeue $((requeues + 1)) of at most ${MAX_REQUEUES:-20}"
scontrol requeue "$SLURM_JOB_ID"
