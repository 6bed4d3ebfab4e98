#!/bin/bash
# Runs a job on the hosts in a file, where there is no batch system:
#   jobs/mpirun.sh hosts.txt 16 mpips train linear train.svm --out run1
# The host file is in the launcher's own syntax: "node1:8" for MPICH and Intel MPI,
# "node1 slots=8" for Open MPI.
# Every host needs the same Python environment and files at the same paths, and ssh without a
# password. Send this process SIGUSR1 or SIGTERM to save and stop; the same command resumes.
set -euo pipefail

if (($# < 3)) || [[ ! -r $1 || ! $2 =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: $0 HOSTFILE RANKS COMMAND..." >&2
    exit 2
fi
# A remote shell has not activated the environment, so it needs the program's full path.
program=$(command -v "$3") || { echo "$0: $3 is not on PATH" >&2; exit 2; }
# Intel's mpirun is a script that a signal would kill, and its -hostfile takes no counts of ranks.
exec mpips guard --restarts 10 mpiexec -machinefile "$1" -n "$2" "$program" "${@:4}"
