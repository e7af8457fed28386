#!/bin/bash
# Trains until the run is finished, however many time limits and preemptions that takes:
#
#     sbatch examples/slurm_requeue.sh CONFIG [KEY=VALUE ...] [--out DIR]
#
#SBATCH --job-name=border-jax
#SBATCH --time=04:00:00
#SBATCH --cpus-per-task=4
#SBATCH --requeue
#SBATCH --open-mode=append
# Five minutes before the limit, warn this shell. Allow more if a checkpoint takes longer to write.
#SBATCH --signal=B:USR1@300

# The shell runs a trap only between commands, so the trainer goes in the background.
trap 'kill -USR1 "$trainer"' USR1
trap 'kill -TERM "$trainer"' TERM
python -m border_jax train "$@" &
trainer=$!

# A trap makes `wait` return while the trainer is still saving.
while kill -0 "$trainer" 2>/dev/null; do
    wait "$trainer"
done
wait "$trainer"
status=$?

# SIGTERM is not listed: after a preemption SLURM requeues the job itself, and after `scancel` nobody should.
if ((status == 75 || status == 128 + $(kill -l USR1))); then
    scontrol requeue "$SLURM_JOB_ID"
    exit
fi
exit "$status"
