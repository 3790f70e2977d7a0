"""`melisma train` with faults injected, as a script for launchers.

FAULTS is JSON: {kind: [[step, rank], ...]}. Every rank ends by writing its weights to RUN/rank-N.safetensors.
"""

import json
import os
import signal
import sys
import time

import torch
from safetensors.torch import save_file
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

from melisma.cli import main
from melisma.data.clips import Take
from melisma.io.console import log
from melisma.training.svc import diffusion


class FaultyTrainer(diffusion.DiffusionTrainer):
    def is_due(self, kind):
        return [self.progress.step, self.group.rank] in json.loads(os.environ.get("FAULTS", "{}")).get(kind, [])

    def prepare(self):
        if self.is_due("slow preparation"):
            write_features = Take.write_features

            def slowly(take, *arguments):
                time.sleep(20 * (take.recording.name == "alto/0.wav"))
                write_features(take, *arguments)

            Take.write_features = slowly
        super().prepare()

    def before_training(self):
        def count(state, bucket):
            log.debug("synchronising gradients")
            return allreduce_hook(state, bucket)

        if self.group.size > 1:
            self.weights.optimizers["model"].module.register_comm_hook(None, count)
        if self.is_due("count collectives"):
            self.count_collectives()

    def count_collectives(self):
        def noted(collective):
            def call(*arguments, group=None, **options):
                if not options.get("async_op"):  # as DDP's is
                    log.debug(f"collective: {'between CPUs' if group is self.group._hosts else 'on the device'}")
                return collective(*arguments, group=group, **options)

            return call

        for name in ("all_reduce", "all_gather", "all_gather_object", "broadcast", "broadcast_object_list", "barrier"):
            setattr(torch.distributed, name, noted(getattr(torch.distributed, name)))

    def to_device(self, loaded):
        if self.is_due("memory while loading"):
            raise MemoryError
        for name in ("SIGINT", "SIGTERM", "SIGKILL"):
            if self.is_due(name):
                os.kill(os.getpid(), getattr(signal, name))
        batch = super().to_device(loaded)
        if self.is_due("nan loss"):
            batch.features.mel[0, 0, 0] = torch.nan
        return batch

    def step(self, step):
        model = self.weights.live["model"].model

        def run_out(*_):
            raise torch.OutOfMemoryError("CUDA out of memory")

        hooks = [
            *([model.diffusion.register_forward_hook(run_out)] if self.is_due("memory in forward") else []),
            *([model.encoder.head.output.bias.register_hook(run_out)] if self.is_due("memory in backward") else []),
            *([model.scaling.log_spread.register_hook(lambda g: g * torch.nan)] if self.is_due("nan gradient") else []),
        ]
        update = super().step(step)
        for hook in hooks:
            hook.remove()
        if self.is_due("nan weights"):
            model.scaling.log_spread.data[0] = torch.nan
        return update

    def _finish(self, interrupted):
        save_file(self.weights.live.state_dict(), self.folder.path / f"rank-{self.group.rank}.safetensors")
        super()._finish(interrupted)


if __name__ == "__main__":
    diffusion.DiffusionTrainer = FaultyTrainer
    sys.exit(main(["train", *sys.argv[1:]]))
