"""Whole pretrained models, through `transformers` and without any code of their own."""

from pathlib import Path
from typing import Any

import torch


def load_pretrained(kind: str, folder: Path) -> Any:
    """`kind` names a model class of `transformers`."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model, info = getattr(transformers, kind).from_pretrained(
        folder,
        dtype=torch.float32,
        trust_remote_code=False,
        use_kernels=False,  # on CUDA it would fetch them from the hub
        attn_implementation=None,  # and so would a config.json that names one
        output_loading_info=True,
    )
    # transformers would fill what is missing with random numbers, and the scores would look real.
    if missing := sorted(key for key in info["missing_keys"] if "masked_spec_embed" not in key):
        raise ValueError(f"it is another kind of model, with no {missing[0]}")
    return model.eval()


def load_whisper(folder: Path) -> tuple[Any, Any]:
    """The model and its processor."""
    from transformers import AutoProcessor

    model = load_pretrained("WhisperForConditionalGeneration", folder)
    return model, AutoProcessor.from_pretrained(folder, trust_remote_code=False)
