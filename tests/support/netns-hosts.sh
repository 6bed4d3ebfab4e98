#!/usr/bin/env bash
# Run a command with N test hosts (node1..nodeN) for mpiexec to launch on. Needs root.
#
#   netns-hosts.sh 2 mpiexec -n 4 -ppn 2 python job.py                # MPICH
#   netns-hosts.sh 2 mpiexec -n 4 --map-by ppr:2:node python job.py   # Open MPI
#   netns-hosts.sh --delay 1 2 mpiexec ...                            # 1 ms from host to host
#
# --delay, even of 0, relays the packets through Debian's vde-switch and vde-wirefilter, since
# not every kernel has netem.
#
# Each host has its own network, hostname, /dev/shm, IPC and process ids, so ranks on
# different hosts can only talk TCP, over a bridge with no route to anywhere else.
# Everything is in private namespaces and disappears when the command ends.
# To end it early, signal the process group (as `timeout` does) or send SIGKILL.
set -euo pipefail
self=$(realpath "$0")

# delay_link NAME: puts a relay between the interface NAME and the bridge.
delay_link() {
    ip link add "br-$1" up type bridge
    ip tuntap add "near-$1" mode tap
    ip tuntap add "far-$1" mode tap
    ip link set "$1" master "br-$1"
    ip link set "near-$1" up master "br-$1"
    ip link set "far-$1" up master br0
    vde_switch --daemon --hub --tap "near-$1" --sock "$work/$1"
    # Only what leaves the host is delayed. The relay counts in whole milliseconds.
    sleep infinity | wirefilter -v "$work/$1:tap://far-$1" -d "LR$NETNS_HOSTS_DELAY" &
}

case ${NETNS_HOSTS_STAGE:-start} in
start)
    if [[ ${1:-} == --delay && ${2:-} =~ ^[0-9]+$ ]]; then
        hash vde_switch wirefilter || { echo "install vde-switch and vde-wirefilter" >&2; exit 2; }
        export NETNS_HOSTS_DELAY=$2
        shift 2
    fi
    [[ $# -ge 2 && $1 =~ ^[1-9][0-9]?$ ]] || { echo "usage: $0 [--delay MS] N COMMAND..." >&2; exit 2; }
    NETNS_HOSTS_STAGE=build exec unshare --net --uts --pid --kill-child --mount-proc "$self" "$@"
    ;;
build)
    mkdir -p /run/netns
    mount -t tmpfs tmpfs /run/netns
    mount -t sysfs sysfs /sys
    work=/run/netns/.hosts
    mkdir $work
    hostname head
    ip link set lo up
    ip link add br0 up type bridge
    ip addr add 10.77.0.254/24 dev br0
    printf '127.0.0.1 localhost\n10.77.0.254 head\n' >$work/hosts
    for i in $(seq "$1"); do
        ip netns add "node$i"
        ip link add "veth$i" up master br0 type veth peer name eth0 netns "node$i"
        ip -n "node$i" addr add "10.77.0.$i/24" dev eth0
        ip -n "node$i" link set eth0 up
        ip -n "node$i" link set lo up
        [[ -z ${NETNS_HOSTS_DELAY:-} ]] || delay_link "veth$i" </dev/null >>$work/relay.log 2>&1
        echo "10.77.0.$i node$i" >>$work/hosts
        echo "node$i" >>$work/hostfile
    done
    mount --bind $work/hosts /etc/hosts
    export NETNS_HOSTS_STAGE=launch
    export HYDRA_LAUNCHER=rsh HYDRA_LAUNCHER_EXEC=$self HYDRA_HOST_FILE=$work/hostfile
    export PRTE_MCA_plm_ssh_agent=$self PRTE_MCA_plm_ssh_no_tree_spawn=1
    export PRTE_MCA_prte_default_hostfile=$work/hostfile
    # Daemons on different hosts get equal pids, so their scratch folders must not be shared.
    export PRTE_MCA_prte_remote_tmpdir_base=/dev/shm PRTE_MCA_prte_local_tmpdir_base=$work
    # Every host sees the same cores, so pinning would stack the ranks on the first one.
    export PRTE_MCA_hwloc_default_binding_policy=none
    # The same settings, as Open MPI 4 names them.
    export OMPI_MCA_plm_rsh_agent=$self OMPI_MCA_plm_rsh_no_tree_spawn=1
    export OMPI_MCA_orte_default_hostfile=$work/hostfile OMPI_MCA_orte_tmpdir_base=/dev/shm
    export OMPI_MCA_hwloc_base_binding_policy=none
    # A daemon that detached would end its host, and so itself.
    export OMPI_MCA_orte_leave_session_attached=1
    "${@:2}"
    ;;
launch) # mpiexec calls this script in place of ssh: HOST COMMAND...
    exec ip netns exec "$1" unshare --uts --ipc --pid --kill-child --mount-proc \
        bash -c "hostname $1 && mount -t tmpfs tmpfs /dev/shm && { ${*:2}; }; exit"
    ;;
esac
