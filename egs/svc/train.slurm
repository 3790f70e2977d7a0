#!/usr/bin/env bash
#SBATCH --job-name=melisma
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@300
#SBATCH --requeue

# From the checkout, after bin/setup.sh:   sbatch egs/svc/train.slurm RECORDINGS RUN [key=value ...]
# Every machine must see the checkout, RECORDINGS and RUN. Five minutes before the time is up, SIGTERM
# has the run save and stop. Submit the same command again to go on.
set -euo pipefail
first_machine=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# Slurm 22.05 to 23.02 do not hand --cpus-per-task on to srun, which would then have one core.
srun --cpus-per-task "$SLURM_CPUS_PER_TASK" .venv/bin/torchrun \
  --nnodes "$SLURM_NNODES" --nproc-per-node gpu --max-restarts 3 \
  --rdzv-backend c10d --rdzv-id "$SLURM_JOB_ID" --rdzv-endpoint "$first_machine:$((20000 + SLURM_JOB_ID % 20000))" \
  bin/train.py --config egs/svc/diffusion_large.json "data.recordings=$1" "run.dir=$2" "${@:3}"
