"""What `accelerate launch` and `torchrun` ask of a process, which they do through its environment."""

import os

import psutil
import torch

from melisma.errors import MelismaError
from melisma.io.console import log
from melisma.io.devices import core_count

# Each replaces DDP with a scheme that needs its own backward pass and optimiser.
UNSUPPORTED = {"DEEPSPEED": "DeepSpeed", "FSDP": "FSDP", "MEGATRON_LM": "Megatron-LM"}
LAUNCHER_SIGNS = ("ACCELERATE_MIXED_PRECISION", "TORCHELASTIC_RUN_ID")


def asks_for(option: str) -> bool:
    return os.environ.get(f"ACCELERATE_USE_{option}", "").lower() in {"1", "true"}


def refuse_sharding() -> None:
    for name in (name for option, name in UNSUPPORTED.items() if asks_for(option)):
        raise MelismaError(
            f"The launcher is set up for {name}, and Melisma trains only with DistributedDataParallel.\n"
            "Launch with --multi_gpu and another accelerate config, or with torchrun. To save memory, "
            "raise train.accumulate or set train.gradient_checkpointing=true."
        )


def choose_precision(setting: str, device: torch.device) -> str:
    """`train.precision` to fp32, bf16 or fp16."""
    asked = os.environ.get("ACCELERATE_MIXED_PRECISION", "no").lower()
    if setting not in {"auto", "mixed"}:
        if asked not in {"no", setting}:
            log.warning(f"train.precision={setting} overrides the launcher's {asked}. Set it to auto to use that.")
        return setting
    if asked not in {"no", "bf16", "fp16"}:
        raise MelismaError(f"Melisma cannot train in {asked}. Launch with --mixed_precision no, bf16 or fp16.")
    if asked != "no":
        return asked
    if setting == "auto":
        return "fp32"
    return "fp16" if device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False) else "bf16"


def thread_count() -> int:
    """The user's own choice, or else this process's share of the cores that the job may use."""
    is_launched = any(name in os.environ for name in LAUNCHER_SIGNS)
    if "MKL_NUM_THREADS" in os.environ or ("OMP_NUM_THREADS" in os.environ and not (is_launched and _is_imposed())):
        return torch.get_num_threads()
    most = psutil.cpu_count(logical=False) if is_launched else torch.get_num_threads()
    return max(min(core_count(), most or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", "1")), 1)


def _is_imposed() -> bool:
    """Launchers set OMP_NUM_THREADS=1 unasked. Only what the launcher was started with tells that from a user's 1."""
    try:
        launcher = psutil.Process(os.getppid())
        flags = (word.replace("-", "_") for word in launcher.cmdline())
        return "OMP_NUM_THREADS" not in launcher.environ() and not any(f.startswith("__num_cpu_threads") for f in flags)
    except psutil.Error:
        return False
