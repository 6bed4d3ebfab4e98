#!/bin/bash
# Trains one day into RUNS/DAY, going on from the last day before it. Days must sort by name, as
# dates such as 2031-03-09 do. After those two come the arguments of `mpips train`:
#   sbatch jobs/daily.sbatch runs 2031-03-09 linear logs/2031-03-09.gz --epochs 1 --l1 1
#   sbatch --dependency=singleton jobs/daily.sbatch runs 2031-03-10 linear logs/2031-03-10.gz
# Run again, it resumes a day that was stopped, and changes nothing of one that is finished.
#SBATCH --job-name=mpips-daily
#SBATCH --ntasks=4
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --no-kill
set -euo pipefail
export LC_COLLATE=C

if (($# < 4)); then
    echo "usage: sbatch daily.sbatch RUNS DAY KIND DATA [OPTION...]" >&2
    exit 2
fi
runs=$1 day=$2
shift 2

before=
for run in "$runs"/*/; do
    name=$(basename -- "$run")
    [[ -d $run ]] || continue
    if [[ $name < $day ]]; then
        before=$runs/$name
    elif [[ $name > $day && ! -d $runs/$day ]]; then
        echo "$runs/$name is later than $day, and would lack it; remove the later days first" >&2
        exit 2
    fi
done
if [[ -e $runs/$day/summary.json ]]; then
    echo "$runs/$day is already finished"
    exit 0
fi
# A run has its summary only once it is finished.
if [[ $before && ! -e $before/summary.json ]]; then
    echo "$before is not finished; submit that day again first" >&2
    exit 2
fi

# To use srun instead: export LAUNCH="srun --mpi=pmix --kill-on-bad-exit" (see docs/guide/slurm.md).
read -ra launch <<<"${LAUNCH:-mpiexec -n $SLURM_NTASKS}"
exec mpips guard --restarts 10 "${launch[@]}" mpips train "$@" --out "$runs/$day" --incremental \
    ${before:+--continue-from "$before"}
