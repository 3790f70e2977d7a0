"""Training from an Amphion `exp_config.json`, and with Amphion's launch flags."""

from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from melisma.config import Config
from melisma.config.loader import read_config, read_tree
from melisma.config.trees import Tree, merge
from melisma.errors import MelismaError
from melisma.formats.amphion.settings import AmphionSettings, is_amphion_config, translate_experiment
from melisma.io.console import log

IMPORTED = "imported"  # the folder, within a run, of the voice made from an Amphion checkpoint


@dataclass(frozen=True)
class Resume:
    path: Path | None
    finetune: bool  # the weights alone


def read_any_config(file: Path | None, exp_name: str | None) -> Tree:
    """A config of Melisma's, or one of Amphion's translated. `exp_name` names the run's folder."""
    log_dir = "runs"
    if file and is_amphion_config(read_tree(file)):
        source = AmphionSettings(file)
        tree, log_dir = translate_experiment(source), source.get("log_dir", log_dir)
        log.info(f"Translated Amphion's {file}. Ignored keys: {', '.join(source.ignored()) or 'none'}.")
    else:
        tree = read_config(file) if file else {}
    return merge(tree, {"run": {"dir": str(Path(log_dir, exp_name))}}) if exp_name else tree


def with_resume(config: Config, resume: Resume, run: Path | None = None) -> Config:
    """Start from the checkpoint named, or else the run's newest, whether Melisma or Amphion saved it."""
    from melisma.formats.amphion.checkpoint import find_checkpoint

    run = run or Path(config.run.dir or "")
    path, has_own = resume.path or run, any(run.glob("checkpoints/step-*"))
    if (found := find_checkpoint(path)) and (resume.path or not has_own or (run / IMPORTED).is_dir()):
        return replace(config, train=replace(config.train, init_from=str(_imported(config, *found, run))))
    if resume.path is None:
        if not has_own:
            raise MelismaError(f"There is nothing to resume in {run}. Leave out --resume to start afresh.")
        if resume.finetune:
            raise MelismaError("Fine-tuning needs --resume_from_ckpt_path and a new --exp_name.")
        return config
    train = (
        replace(config.train, init_from=str(path)) if resume.finetune else replace(config.train, resume_from=str(path))
    )
    return replace(config, train=train)


def _imported(config: Config, experiment: Path, checkpoint: Path, run: Path) -> Path:
    from melisma.formats.amphion.importer import import_amphion

    kinds = AmphionSettings(experiment / "args.json", follow_parents=False).content_widths()
    encoders = {kind: content.model for kind, content in zip(kinds, config.features.content, strict=False)}
    run.mkdir(parents=True, exist_ok=True)
    with FileLock(run / ".import.lock"):  # every process comes this way
        if not (run / IMPORTED).is_dir():
            import_amphion(checkpoint, run / IMPORTED, encoders=encoders)
            log.info("Amphion's optimiser state is a pickle, and is not read: the optimiser and the step start afresh.")
    return run / IMPORTED
