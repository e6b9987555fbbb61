#!/usr/bin/env bash
# A one-node Slurm on loopback, for trying +launcher=slurm. Needs Debian's slurm-wlm and root.
#   scripts/slurm_local.sh start FOLDER    then: export SLURM_CONF=FOLDER/slurm.conf
#   scripts/slurm_local.sh stop FOLDER
set -euo pipefail
usage="usage: $0 start|stop FOLDER"
folder=$(realpath -m "${2:?$usage}")
export SLURM_CONF=$folder/slurm.conf

start() {
  mkdir -p "$folder/state" "$folder/spool"
  [ -f "$folder/munge.key" ] || mungekey --create --keyfile "$folder/munge.key"
  munged --force --key-file "$folder/munge.key" --socket "$folder/munge.socket" \
    --pid-file "$folder/munged.pid" --log-file "$folder/munged.log" --seed-file "$folder/munge.seed"
  cat > "$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=localhost NodeAddr=127.0.0.1 CPUs=$(OMP_NUM_THREADS='' nproc) RealMemory=16384
PartitionName=local Nodes=localhost Default=YES MaxTime=INFINITE State=UP
CONF
  slurmctld
  slurmd -N localhost
  timeout 60 srun true
  echo "export SLURM_CONF=$SLURM_CONF"
}

stop() {
  scancel --partition local || true
  for daemon in slurmd slurmctld munged; do
    pkill --pidfile "$folder/$daemon.pid" --exact "$daemon" || true
  done
}

case $1 in
  start | stop) "$1" ;;
  *) echo "$usage" >&2; exit 2 ;;
esac
