"""Save small random BigVGANs from NVIDIA's own package, which must be on the path, each with a mel and its audio."""

import json
import sys
from pathlib import Path

import torch
from bigvgan import BigVGAN
from bigvgan.env import AttrDict
from bigvgan.meldataset import get_mel_spectrogram
from safetensors.torch import save_file

V2 = {
    "resblock": "1",
    "resblock_kernel_sizes": [3, 7, 11],
    "resblock_dilation_sizes": [[1, 3, 5]] * 3,
    "upsample_initial_channel": 128,
    "activation": "snakebeta",
    "snake_logscale": True,
    "use_tanh_at_final": False,
    "use_bias_at_final": False,
    "fmin": 0,
    "fmax": None,
}
AT_44K = {"sampling_rate": 44_100, "num_mels": 128, "n_fft": 2048, "win_size": 2048, "hop_size": 512}
AT_24K = {"sampling_rate": 24_000, "num_mels": 100, "n_fft": 1024, "win_size": 1024, "hop_size": 256}
OLDER = {"resblock": "2", "activation": "snake", "snake_logscale": False, "use_tanh_at_final": True}
CONFIGS = {
    "44k": V2 | AT_44K | {"upsample_rates": [8, 4, 2, 2, 2, 2], "upsample_kernel_sizes": [16, 8, 4, 4, 4, 4]},
    "24k": V2 | AT_24K | {"upsample_rates": [4, 4, 2, 2, 2, 2], "upsample_kernel_sizes": [8, 8, 4, 4, 4, 4]},
    "older": V2 | AT_24K | OLDER | {"upsample_rates": [16, 16], "upsample_kernel_sizes": [32, 32]},
}

for name, config in CONFIGS.items():
    torch.manual_seed(0)
    folder, model = Path(sys.argv[1], name), BigVGAN(AttrDict(config)).requires_grad_(False)
    for key, value in model.named_parameters():
        value.mul_(1 + 0.2 * torch.randn_like(value)).add_(0.1 * torch.randn_like(value) * ("act" in key))
    source = 0.1 * torch.randn(1, 20 * config["hop_size"])
    mel = get_mel_spectrogram(source, model.h)
    # Loud, so that 1e-4 is a small error, and with no offset to pin it at full scale.
    model.conv_post.weight_v.sub_(model.conv_post.weight_v.mean(2, keepdim=True))
    model.conv_post.weight_g.mul_(1e-3).mul_(0.3 / model(mel).std())
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    torch.save({"generator": model.state_dict()}, folder / "bigvgan_generator.pt")
    example = {"source": source[0], "mel": mel[0].T.contiguous(), "audio": model(mel)[0, 0]}
    save_file(example, folder / "example.safetensors")
