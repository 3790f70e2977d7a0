"""Translating Amphion's settings into Melisma's. The defaults here are those of Amphion's stock parent configs."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from melisma.config.loader import SHIPPED, read_config, read_tree
from melisma.config.trees import Tree, flatten, merge
from melisma.data.layouts import LAYOUTS
from melisma.errors import MelismaError

STOCK_PARENTS = {"config/svc/diffusion.json", "config/svc/base.json", "config/base.json", "config/diffusion.json"}
CONTENT_WIDTHS = {"whisper": 1024, "contentvec": 256, "mert": 256, "wenet": 512}  # in the order of a concatenation
CONTENTVEC = "lengyue233/content-vec-best"
WHISPER_WIDTHS = {"tiny": 384, "base": 512, "small": 768, "medium": 1024, "large": 1280}
ENCODER, DIFFUSION = "model.condition_encoder", "model.diffusion"
SCHEDULE = {"num_train_timesteps": 1000, "beta_start": 1e-4, "beta_end": 0.02, "beta_schedule": "linear"}
# Amphion has preprocessors for these too.
UNKNOWN_LAYOUTS = {"cdmusiceval", "cocoeval", "hifitts", "vctksample", "vctkfewsinger"}
# Settings whose other values Melisma cannot represent.
FIXED = {
    "model_type": "DiffWaveNetSVC",
    f"{DIFFUSION}.model_type": "bidilconv",
    f"{ENCODER}.use_conformer_for_content_features": False,
    f"{ENCODER}.input_melody_dim": 1,
    f"{ENCODER}.input_loudness_dim": 1,
    "preprocess.pitch_extractor": "parselmouth",
    "preprocess.energy_extract_mode": "from_mel",
    "preprocess.use_interpolation_for_uv": False,
    "preprocess.whisper_frameshift": 0.01,
    "preprocess.whisper_downsample_rate": 2,
    "preprocess.contentvec_frameshift": 0.02,
}


def is_amphion_config(tree: Tree) -> bool:
    return bool({"model_type", "preprocess", "dataset_path"} & set(tree)) or tree.get("base_config") in STOCK_PARENTS


class AmphionSettings:
    """An `exp_config.json` or `args.json`, which remembers the keys that were looked at."""

    def __init__(self, file: Path, follow_parents: bool = True) -> None:
        self.file, self._read = file, {"base_config"}
        self.tree = read_tree(file)
        self._own = [key for key, _ in flatten(self.tree)]
        seen, parent = {file.resolve()}, self.tree.get("base_config") if follow_parents else None
        while parent:
            found = next((path for root in self.roots if (path := root / str(parent)).is_file()), None)
            if found is None and parent in STOCK_PARENTS:
                break
            if found is None or found.resolve() in seen:
                raise MelismaError(
                    f"Cannot follow the base_config {parent} of {file}. Set WORK_DIR to Amphion's folder."
                )
            seen.add(found.resolve())
            tree = read_tree(found)
            self._own += [] if parent in STOCK_PARENTS else [key for key, _ in flatten(tree)]
            self.tree, parent = merge(tree, self.tree), tree.get("base_config")

    @property
    def roots(self) -> list[Path]:
        """Where a relative path may start: where Amphion was run, then the file's folder and those above it."""
        return [Path(os.environ.get("WORK_DIR", ".")), Path(), *self.file.absolute().parents]

    def get(self, key: str, default: Any = None) -> Any:
        self._read.add(key)
        value: Any = self.tree
        for part in key.split("."):
            if not isinstance(value, dict) or part not in value:
                return default
            value = value[part]
        return value

    def ignored(self) -> list[str]:
        unread = (key for key in self._own if not any(f"{key}.".startswith(f"{read}.") for read in self._read))
        return sorted(set(unread))

    def refuse(self, what: str) -> MelismaError:
        return MelismaError(f"{self.file} has {what}, which Melisma cannot represent. See docs/amphion.md.")

    def content_widths(self) -> dict[str, int]:
        kinds = [kind for kind in CONTENT_WIDTHS if self.get(f"{ENCODER}.use_{kind}", False)]
        if not kinds:
            raise self.refuse("no content feature (use_whisper, use_contentvec)")
        return {kind: self.get(f"{ENCODER}.{kind}_dim", CONTENT_WIDTHS[kind]) for kind in kinds}

    def default_encoder(self, kind: str, width: int) -> str | None:
        """The hub's copy of the model that Amphion used, where there is one that transformers loads."""
        if kind == "contentvec":
            return CONTENTVEC if width == CONTENT_WIDTHS[kind] else None
        size = next((size for size, known in WHISPER_WIDTHS.items() if known == width), None)
        name = str(self.get("preprocess.whisper_model", size)) if kind == "whisper" else ""
        return f"openai/whisper-{name}" if size and name.startswith(size) else None


def content_settings(kind: str, model: str) -> Tree:
    return {"model": model, "alignment": "box", "pad_to_30s": kind == "whisper", "projection": kind == "contentvec"}


def translate_model(source: AmphionSettings) -> Tree:
    """The sections that a voice keeps, laid over the shipped recipe. The content encoders are left to the caller."""
    get = source.get
    for key, value in FIXED.items():
        if get(key, value) != value:
            raise source.refuse(f"{key} = {get(key)!r}")
    schedule = SCHEDULE | get(f"{DIFFUSION}.scheduler_settings", {})
    overlay = {k: v for k, v in get("inference.diffusion.scheduler_settings", {}).items() if schedule.get(k) != v}
    if unknown := sorted((set(schedule) - set(SCHEDULE)) | (set(overlay) - {"num_inference_timesteps"})):
        raise source.refuse(f"scheduler_settings.{unknown[0]}")
    mel = {
        "sample_rate": get("preprocess.sample_rate", 24_000),
        "fft_size": get("preprocess.n_fft", 1024),
        "window_size": get("preprocess.win_size", 1024),
        "hop": get("preprocess.hop_size", 256),
        "bands": get("preprocess.n_mel", 100),
        "low_hz": get("preprocess.fmin", 0),
        "high_hz": get("preprocess.fmax", 12_000),
    }
    steps, network = f"{DIFFUSION}.step_encoder", f"{DIFFUSION}.bidilconv"
    dilated = {
        "width": get(f"{network}.base_channel", 384),
        "blocks": get(f"{network}.n_res_block", 20),
        "kernel": get(f"{network}.conv_kernel_size", 3),
        "dilation_cycle": get(f"{network}.dilation_cycle_length", 4),
        "step_sinusoids": get(f"{steps}.dim_raw_embedding", 128),
        "step_width": get(f"{steps}.dim_hidden_layer", 512),
        "step_layers": get(f"{steps}.num_layer", 2),
        "step_activation": str(get(f"{steps}.activation", "SiLU")).lower(),
        "step_max_period": get(f"{steps}.max_period", 10_000),
    }
    scaling = "min_max" if get("preprocess.use_min_max_norm_mel", True) else "none"
    pitch = {"low_hz": get("preprocess.f0_min", 50), "high_hz": get("preprocess.f0_max", 1100)}
    translated = {
        "features": {"mel": mel, "pitch": pitch},
        "model": {"tables": _tables(source), "dilated": dilated, "schedule": schedule, "scaling": scaling},
        "sampling": {"sampler": str(get("inference.diffusion.scheduler", "pndm")).lower()},
    }
    return merge(read_config(SHIPPED / "amphion.json"), translated)


def _tables(source: AmphionSettings) -> Tree:
    def switch(name: str, older: str) -> bool:
        return bool(source.get(f"{ENCODER}.{name}", source.get(f"preprocess.{older}", True)))

    def size(name: str, default: int) -> Any:
        return source.get(f"{ENCODER}.{name}", default)

    has_pitch = switch("use_f0", "use_frame_pitch")
    if has_pitch and size("n_bins_melody", 256) == 0:
        raise source.refuse(f"{ENCODER}.n_bins_melody = 0")
    return {
        "merge": source.get(f"{ENCODER}.merge_mode", "add"),
        "content_width": size("content_encoder_dim", 384),
        "pitch_width": size("output_melody_dim", 384) if has_pitch else 0,
        "loudness_width": size("output_loudness_dim", 384) if switch("use_energy", "use_frame_energy") else 0,
        "singer_width": size("output_singer_dim", 384) if switch("use_spkid", "use_spkid") else 0,
        "pitch_bins": size("n_bins_melody", 256) if has_pitch else 256,
        "loudness_bins": size("n_bins_loudness", 256),
        "voicing": switch("use_uv", "use_uv"),
    }


def translate_experiment(source: AmphionSettings) -> Tree:
    """All that training needs: the model, its encoders, the data sets and the optimiser."""
    get, content = source.get, []
    tree = translate_model(source)
    for kind, width in source.content_widths().items():
        if kind not in {"whisper", "contentvec"}:
            raise source.refuse(f"{ENCODER}.use_{kind}")
        usual = CONTENTVEC if kind == "contentvec" else f"openai/whisper-{get('preprocess.whisper_model', 'medium')}"
        content.append(content_settings(kind, source.default_encoder(kind, width) or usual))
    folders = {}
    for name in get("dataset", []):
        if (path := get(f"dataset_path.{name}")) is None:
            raise MelismaError(f"{source.file} lists the data set {name}, but dataset_path has no folder for it.")
        folders[name] = str(next((root / path for root in source.roots if (root / path).is_dir()), path))
    is_online = get("preprocess.features_extraction_mode") == "online"
    accumulate, epochs = get("train.gradient_accumulation_step", 1), get("train.max_epoch", -1)
    train = {
        # Amphion's batch is for one micro-batch of one process.
        "batch_size": get("train.batch_size", 64) * accumulate * int(os.environ.get("WORLD_SIZE", "1")),
        "accumulate": accumulate,
        "max_epochs": epochs if epochs > 0 else None,
        "optimizer": {"learning_rate": get("train.adamw.lr", 4e-4)},
    }
    translated = {
        "seed": get("train.random_seed", 10_086),
        "run": {"trackers": get("train.tracker", [])},
        "data": {"collections": folders, "layouts": _layouts(source, folders), "online": is_online},
        "features": {"content": content},
        "train": train,
    }
    return merge(tree, translated)


def _layouts(source: AmphionSettings, datasets: Iterable[str]) -> dict[str, str]:
    """Amphion picks a data set's preprocessor by its name, unless it is listed as custom."""
    custom = source.get("use_custom_dataset", [])
    kinds = {name: "opencpop" if name.startswith("opencpop") else name.lower() for name in datasets}
    stock = {name: kind for name, kind in kinds.items() if not isinstance(custom, list) or name not in custom}
    for name in (name for name, kind in stock.items() if kind in UNKNOWN_LAYOUTS):
        raise MelismaError(
            f"Melisma does not know the layout of {name}. Give it a folder for each singer, "
            "and list it in use_custom_dataset."
        )
    return {name: kind for name, kind in stock.items() if kind in LAYOUTS}
