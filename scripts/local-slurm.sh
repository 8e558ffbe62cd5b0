#!/usr/bin/env bash
# Start or stop a one-node SLURM on loopback, for the tests. It needs Debian's slurm-wlm and munge.
#
#   scripts/local-slurm.sh start FOLDER; export SLURM_CONF=FOLDER/slurm.conf
#   scripts/local-slurm.sh stop FOLDER
set -euo pipefail
PATH=$PATH:/usr/sbin
mkdir -p "$2"
home=$(cd "$2" && pwd)
export SLURM_CONF=$home/slurm.conf

if [ "$1" = stop ]; then
    timeout 20 scancel --user="$(id -un)" || true
    for _ in $(seq 40); do
        [ -n "$(timeout 5 squeue --noheader || true)" ] || break
        sleep 0.5
    done
    for daemon in slurmd slurmctld munged; do
        [ ! -f "$home/$daemon.pid" ] || kill "$(cat "$home/$daemon.pid")" || true
    done
    exit
fi

free_port() {
    python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

mkdir -p "$home/state" "$home/spool"
(umask 077 && head -c 128 /dev/urandom >"$home/munge.key")
# With NoInAddrAny, SLURM binds to its host name's address. Naming it localhost keeps it on loopback.
cat >"$SLURM_CONF" <<CONF
ClusterName=hoipipe
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$(free_port)
SlurmdPort=$(free_port)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$home/munge.socket
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
SlurmctldLogFile=$home/slurmctld.log
SlurmdLogFile=$home/slurmd.log
ProctrackType=proctrack/pgid
KillWait=5
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=64000
PartitionName=test Nodes=localhost Default=YES State=UP
CONF
munged --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
    --pid-file="$home/munged.pid" --log-file="$home/munged.log" --seed-file="$home/munged.seed"
unshare --uts sh -c 'hostname localhost && slurmctld && slurmd'
for _ in $(seq 60); do
    [ "$(timeout 5 sinfo --noheader --format=%T || true)" != idle ] || exit 0
    sleep 0.5
done
tail "$home"/*.log >&2
exit 1
