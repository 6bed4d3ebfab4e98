#!/usr/bin/env bash
# A throwaway Slurm for tests (Debian, as root, no systemd).
#
#   slurm-local.sh start DIR
#   slurm-local.sh run DIR sbatch ...
#   slurm-local.sh stop DIR
#
# All state stays in DIR. It holds Unix sockets, so keep the path short; munged also
# wants its parents searchable by everyone (`mktemp -d` under /tmp will do).
# SLURM_LOCAL_CPUS (8) is the declared CPU count, whatever the machine has.
# The default partition is this host. The partition "pair" has two more nodes, which are this host
# under other names. A job in the partition "urgent" preempts others, which get a grace period.
# It all runs in a network namespace of its own, where `run` puts a command too.
set -euo pipefail

usage() { echo "usage: $0 start|stop DIR, or $0 run DIR COMMAND..." >&2; exit 2; }
[[ $# -ge 2 ]] || usage
dir=$(realpath -m "$2")
export SLURM_CONF=$dir/slurm.conf
host=$(hostname -s)

# Retry a command for about 20 seconds.
await() {
    local deadline=$((SECONDS + 20))
    until "$@"; do ((SECONDS < deadline)) || return 1; sleep 0.2; done
}
# The name check keeps a stale pid file from matching an unrelated process.
running() { grep -qsE "^[0-9]+ \(${1%%.*}\) [^Z]" "/proc/$(cat "$dir/$1.pid" 2>/dev/null)/stat"; }
stopped() { ! running "$1"; }
node_idle() { [[ $(sinfo -h -o %t 2>/dev/null | sort -u) == idle ]]; }
queue_empty() { [[ -z $(squeue -h 2>/dev/null) ]]; }

install_packages() {
    # srun --mpi=pmix loads the unversioned libpmix.so, which is in libpmix-dev.
    local packages=(iproute2 munge slurmctld slurmd slurm-client libpmix-dev)
    [[ $(dpkg-query -Wf '${db:Status-Status}\n' "${packages[@]}" 2>&1 | sort -u) == installed ]] && return
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${packages[@]}"
}

start() {
    if running slurmctld; then echo "already running in $dir" >&2; exit 1; fi
    install_packages >&2
    exec unshare --net --mount "$0" start_daemons "$dir"
}

start_daemons() {
    local port=6817
    # A killed MPICH job leaves a file there that is named for its job id, which we will use again.
    mount -t tmpfs -o size=100% tmpfs /dev/shm
    ip link set lo up
    # Open MPI's daemons will not talk over the loopback interface.
    ip link add cluster type veth peer name cluster-peer
    ip address add 10.99.0.1/24 dev cluster
    ip link set cluster up
    ip link set cluster-peer up
    install -d -m 755 "$dir" "$dir/state" "$dir/spool"
    cat >"$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=$port
SlurmUser=root
AuthInfo=socket=$dir/munge.sock,cred_expire=5
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool/%n
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd.%n.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/slurmd.%n.log
# PMIx keeps its sockets there, which the nodes must not share.
TmpFS=$dir/spool/%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1000
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
KillWait=10
ReturnToService=2
NodeName=$host NodeAddr=127.0.0.1 Port=$((port + 1)) CPUs=${SLURM_LOCAL_CPUS:-8} RealMemory=64000
NodeName=left NodeAddr=127.0.0.1 Port=$((port + 2)) CPUs=1 RealMemory=64000
NodeName=right NodeAddr=127.0.0.1 Port=$((port + 3)) CPUs=1 RealMemory=64000
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
PartitionName=debug Nodes=$host Default=YES State=UP GraceTime=100
PartitionName=pair Nodes=left,right State=UP GraceTime=100
PartitionName=urgent Nodes=ALL State=UP PriorityTier=2
CONF
    # No cgroups are used, but slurmd exits if it cannot detect a version by itself.
    echo CgroupPlugin=cgroup/v1 >"$dir/cgroup.conf"
    trap 'tail "$dir"/*.log >&2 || true; stop_daemons' EXIT
    mungekey --create --force --keyfile="$dir/munge.key"
    munged --key-file="$dir/munge.key" --socket="$dir/munge.sock" --origin=127.0.0.1 \
        --pid-file="$dir/munged.pid" --log-file="$dir/munged.log" --seed-file="$dir/munge.seed"
    slurmctld -c
    slurmd -c -N "$host"
    # Each has its own name and its own list of hosts, in which all names have one address.
    printf '127.0.0.1 localhost\n10.99.0.1 %s\n' "$host left right" >"$dir/hosts"
    for node in left right; do
        unshare --uts --mount sh -ec \
            'hostname $1; mount --bind "$2" /etc/hosts; slurmd -c -N $1' - $node "$dir/hosts"
    done
    await node_idle
    trap - EXIT
}

stop_daemons() {
    if running slurmctld; then
        scancel --user=root || true
        await queue_empty || echo "jobs are still running" >&2
    fi
    for daemon in slurmd.{"$host",left,right} slurmctld munged; do
        running $daemon || continue
        kill "$(<"$dir/$daemon.pid")"
        await stopped $daemon || kill -KILL "$(<"$dir/$daemon.pid")"
    done
}

beside_slurm() { exec nsenter --net --target "$(<"$dir/munged.pid")" "$@"; }

case $1 in
    start | start_daemons | stop_daemons) "$1" ;;
    run) beside_slurm "${@:3}" ;;
    stop) beside_slurm "$0" stop_daemons "$dir" ;;
    *) usage ;;
esac
