"""What every voice conversion trainer shares: its batches, validation on generated mels, and the voice."""

import dataclasses
import itertools
import shlex
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from melisma.config import CardConfig, Config, MelConfig
from melisma.data.clips import Clip
from melisma.data.crops import Crop, clips_from_all_over
from melisma.data.report import file_notes, spoilt_files
from melisma.data.statistics import average_singer, mel_statistics
from melisma.dsp.seeds import SeedUse, derive
from melisma.errors import MelismaError
from melisma.features.extractor import FeatureExtractor
from melisma.formats.card import credit_base, restate_terms, start_card
from melisma.formats.diction import FILE as DICTION_FILE
from melisma.formats.manner import FILE as MANNER_FILE
from melisma.formats.provenance import Provenance, SingerData, read_provenance, write_provenance
from melisma.formats.vocoder_choice import ChosenVocoder
from melisma.formats.voice import (
    BASE_FOLDER,
    VoiceConfig,
    check_rebuilt,
    is_voice,
    plugins_of,
    save_bundle,
)
from melisma.inference.reference import frames_of
from melisma.io.atomic import remove_partials
from melisma.io.console import counted, duration_text, log
from melisma.io.devices import to_device
from melisma.models.objectives import check_steps
from melisma.models.svc.denoisers import DENOISERS
from melisma.models.svc.model import SVCModel
from melisma.models.svc.upgrading import READERS
from melisma.modules.losses import Losses
from melisma.modules.memory import SLOT_PERIOD
from melisma.modules.reference import ReferenceFrames
from melisma.music.notes import held_share
from melisma.training.checkpoints import Identity
from melisma.training.corpus import CorpusTrainer
from melisma.training.places import LEARNT, SCRATCH
from melisma.training.progress import Progress
from melisma.training.svc.batches import Batch
from melisma.training.svc.collator import Collator, Loaded, ReferenceSampler, by_length
from melisma.training.svc.drift import DriftMonitor
from melisma.training.svc.finetuning import (
    DICTION,
    DRYER,
    MANNER,
    graft,
    hears_as_the_base,
    inherit_base,
    inherit_voice,
    lacks_memory,
)
from melisma.training.svc.heritage import Heritage
from melisma.training.svc.phrases import Phrases
from melisma.training.svc.starting import (
    FROM_BASE,
    FROM_VOICE,
    choose_tuning_strength,
    find_start,
    tuning_minutes,
)
from melisma.training.validation import ClipScores

if TYPE_CHECKING:
    from melisma.training.svc.previews import Previewer

# From scratch, the likeness levels off at 500 steps. The others are estimates.
ENOUGH_STEPS, ENOUGH_TUNING_STEPS = 500, 200  # the built-in singers are as quick as fine-tuning
ENOUGH_BASE_STEPS, BUILT_IN_TUNING_MINUTES = 50, 0.5
WORTH_TRANSCRIBING = Progress(step=500, seconds=120)  # a shorter run's last preview would outlast a tenth of it
JUDGED_CLIPS = 40  # of a singer's, to tell singing from speech
VALIDATION_FRAMES = 8192  # in a batch on an accelerator, padding included


class SVCTrainer(CorpusTrainer[Loaded, Batch]):
    score_name, result = "mel_error", "voice"
    free_to_change: tuple[str, ...] = ("model.prior.content_dropout",)  # it shapes no weight

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.start = find_start(self.resolution)
        self.base, self.is_from_base_model = self.start.bundle, self.start.origin == FROM_BASE
        if self.config.model.is_base and self.config.data.online:
            raise MelismaError("A base model reads its references from the cache, so it needs data.online=false.")
        if self.config.train.conversion.content and not self.config.model.diction.width:
            raise MelismaError("train.conversion.content teaches the diction. Give it one: model.diction.width=96.")
        check_steps(self.config.model, self.config.sampling)
        DENOISERS.check(self.config.model.denoiser)
        self.vocoder = ChosenVocoder.load(self.config.vocoder, self.config.features.mel)
        self._prepared: Identity = {}
        self._is_grafted = False  # with parts of the base model, which its card then credits
        self.seconds_per_weight = 1 / self.config.features.mel.frame_rate
        self.unseen_singers = self.config.model.is_base
        self.voice_folder = self.folder.path / "voice"
        self.enough_steps = ENOUGH_TUNING_STEPS if self.base or self.is_built_in else ENOUGH_STEPS
        self.enough_steps = ENOUGH_BASE_STEPS if self.is_from_base_model else self.enough_steps

    @property
    @abstractmethod
    def averaged_model(self) -> SVCModel:
        """The model within `weights.average`."""

    @property
    def starting_model(self) -> SVCModel | None:
        """The model within `weights.start`, if there are singers with no recordings."""
        return None

    @abstractmethod
    def validation_losses(self, batch: Batch) -> Losses:
        """The training losses under the averaged weights."""

    def identity(self) -> Identity:
        features = dataclasses.asdict(self.config.features)
        for content in features["content"]:
            del content["model"], content["revision"]  # an encoder is known by its weights, wherever they lie
        return {"features": features, "model": dataclasses.asdict(self.config.model), **self._prepared}

    def prepare(self) -> None:
        config = self.config
        self.extractor = FeatureExtractor(
            config.features, self.group.device, self.base.encoder_folders() if self.base else ()
        )
        self.prepare_corpus(self.extractor)
        self.phrases = Phrases(self.corpus.train) if config.model.has_manner else None
        if config.model.is_base:
            clips = itertools.chain(*self.corpus.train.values(), *self.corpus.valid.values())
            self.singers, references = [average_singer(self.corpus.singers)], ReferenceSampler(clips)
        else:
            known = self.base.config.singers if self.base and self.start.origin == FROM_VOICE else ()
            manners = self.phrases.manners if self.phrases else {}
            recorded = [replace(each, manner=manners.get(each.name, each.manner)) for each in self.corpus.singers]
            self.singers, references = self.heritage.all_singers(known, recorded), None
            self.keeps_start = any(singer.name not in self.corpus.train for singer in self.singers)
        if self.start.origin == FROM_VOICE:
            self.enough_steps = max(self.heritage.needed_steps - self.heritage.steps, 0)
        if self.is_from_base_model:
            audio_minutes = sum(singer.minutes for singer in self.corpus.singers)
            choose_tuning_strength(self.resolution, audio_minutes)
            self.default_minutes = BUILT_IN_TUNING_MINUTES if self.is_built_in else tuning_minutes(audio_minutes)
        partners = self.corpus.singers if config.train.conversion.is_on else ()
        self.loader = Collator(config.data, self.extractor, self.singers, references, partners)
        self.validation_digest += f" {config.sampling.plain()}"
        features, vocoder = dataclasses.asdict(self.extractor.config), dataclasses.asdict(self.vocoder.config)
        self.resolution.settle({"features": features, "vocoder": vocoder})  # with their commits on the hub
        self._prepared = {
            "singers": [singer.name for singer in self.singers],
            "content encoder weights": [encoder.fingerprint for encoder in self.extractor.encoders],
        }

    @cached_property
    def heritage(self) -> Heritage:
        """A voice that lies within this run was learnt from the run's recordings, and from the heritage in the run."""
        run = self.folder.path
        if not self.base or self.start.origin != FROM_VOICE:
            return Heritage()
        if self.start.is_own or self.base.folder.absolute().is_relative_to(run.absolute()):
            heritage = Heritage.of_run(self.resolution.earlier or run)
            heritage = heritage if self.start.is_own else heritage.with_steps_of(self.base.folder)
        else:
            heritage = Heritage.of_voice(self.base.folder)
        if not self.start.is_own and set(self.corpus.train) - {singer.name for singer in self.base.config.singers}:
            heritage = replace(heritage, needed_steps=heritage.steps + ENOUGH_TUNING_STEPS)  # for a new singer
        if self.group.is_main:
            heritage.save(run)
        return heritage

    def apply_changes(self, changed: dict[str, Any]) -> None:
        """Terms that are typed anew go into the card. Those that are only repeated leave its owner's edits alone."""
        terms = {key.removeprefix("card."): value for key, value in changed.items() if key.startswith("card.")}
        restate_terms(self.voice_folder, terms)

    def voice_config(self) -> VoiceConfig:
        config, singers, widths = self.config, tuple(self.singers), self.extractor.content_widths
        plugins = plugins_of(config.model)
        return VoiceConfig(singers, config.features, widths, config.model, config.sampling, config.vocoder, plugins)

    def build_model(self) -> SVCModel:
        """With the data's statistics, and the weights of the voice being fine-tuned if there is one."""
        model = self.voice_config().build_model().to(self.group.device)
        by_singer = [self.corpus.train.get(singer.name, []) for singer in self.singers]
        model.set_statistics(mel_statistics(by_singer, self.config.features.mel))
        if model.centring and not model.reference:
            for name, references in zip(self.corpus.train, self.sampler.references, strict=True):
                model.centring.mean[self.loader.rows[name]] = (
                    self.loader.mean_content(references).mean(0).to(self.group.device)
                )
        self._inherit(model)
        self.remember(model)
        return model

    def remember(self, model: SVCModel) -> None:
        """Give each singer's recordings their share of that singer's memory."""
        for recorded in self.corpus.singers if model.memories else ():
            clips = clips_from_all_over(self.corpus.train[recorded.name], SLOT_PERIOD * model.config.memory.slots)
            row = self.loader.rows[recorded.name]
            model.remember(row, self._frames(clips), recorded.minutes / self.singers[row].minutes)
        if model.reference:
            model.reference.remembers.fill_(1)

    def _inherit(self, model: SVCModel) -> None:
        start = None if self.start.is_own or not self.base else self.base.model.to(self.group.device)
        if start and start.reference and not model.reference:
            inherit_base(model, start, (start.singer_from(self._frames(each)) for each in self.sampler.references))
        elif start:
            inherit_voice(model, start)
        # A few minutes cannot teach a dryer, and a few rooms would only make one forget the many.
        can_graft, is_scratch = (
            not model.reference and hears_as_the_base(self.config.features),
            self.start.origin == SCRATCH,
        )
        has_readers = bool(can_graft and start and lacks_memory(start.config)) and graft(model, READERS)
        has_dryer = bool(can_graft and (is_scratch or (start and not start.dryer))) and graft(model, DRYER)
        has_manner = bool(model.manner and not (start and start.manner)) and graft(model, MANNER, MANNER_FILE)
        needs_diction = bool(model.diction and not (start and start.diction))
        has_diction = needs_diction and model.mel == MelConfig() and graft(model, DICTION, DICTION_FILE)
        self._is_grafted = has_readers or has_dryer or has_manner or has_diction
        if model.manner:  # it learns only in a trainer that has a loss for it
            model.manner.requires_grad_(False)
        if model.dryer and (has_dryer or not is_scratch):
            model.dryer.requires_grad_(False)

    def _frames(self, clips: Sequence[Clip]) -> ReferenceFrames:
        bandwidths = [clip.take.summary.bandwidth_hz for clip in clips]
        features = [to_device(self.loader.whole(clip), self.group.device) for clip in clips]
        return frames_of(features, bandwidths, self.config.features.mel)

    def check_export(self) -> None:
        if type(self).export is SVCTrainer.export:
            check_rebuilt(self.averaged_model, self.voice_config())

    def load_batch(self, step: int, positions: range) -> Loaded:
        return self.loader.load([self.sampler(step, position) for position in positions])

    def to_device(self, loaded: Loaded) -> Batch:
        return self.loader.finish(loaded)

    def validation_batches(self, name: str) -> list[list[int]]:
        """A CPU gains nothing from batches, and a subclass that scores clips its own way gets them one by one."""
        if self.group.device.type == "cpu" or type(self).validate is not SVCTrainer.validate:
            return super().validation_batches(name)
        return by_length(self.corpus.valid[name], VALIDATION_FRAMES)

    def validate(self, name: str, index: int) -> ClipScores:
        return self.validate_batch(name, [index])

    def validate_batch(self, name: str, indices: Sequence[int]) -> ClipScores:
        batch = self.loader.finish(self.loader.load([self._whole(self.corpus.valid[name][i], i) for i in indices]))
        sums = {key: loss.total for key, loss in self.validation_losses(batch).items()}
        generated = batch.generate(self.averaged_model, self.config.sampling.plain())
        sums["mel_error"] = batch.frame_sum((generated - batch.features.mel).abs())
        return dict(zip(sums, torch.stack(list(sums.values())).tolist(), strict=True)), batch.weight

    def clip_batch(self, clip: Clip, index: int) -> Batch:
        return self.loader.finish(self.loader.load([self._whole(clip, index)]))

    def _whole(self, clip: Clip, index: int) -> Crop:
        """A whole validation clip, with the noise that it gets every time."""
        return Crop(clip, 0, clip.frames, derive(self.config.seed, SeedUse.VALIDATION, index))

    def monitor(self) -> dict[str, float]:
        return self._drift(self.averaged_model) if self._drift else {}

    @cached_property
    def _drift(self) -> DriftMonitor | None:
        if (start := self.starting_model) is None:
            return None
        return DriftMonitor(start, self.voice_config(), self.corpus.train, self.clip_batch, self.extractor.mel)

    def preview(self, step: int) -> dict[str, float]:
        return self.previewer(self.averaged_model, self.corpus.valid, step) if self.config.preview.clips else {}

    def preview_batch(self, step: int, batch: Batch) -> None:
        self.previewer.show_batch(batch, step)

    @cached_property
    def previewer(self) -> "Previewer":
        from melisma.training.svc.previews import Previewer

        config = self.config
        is_short = self.limits.share_done(WORTH_TRANSCRIBING) > 1 and not self.resolution.is_stated(
            "preview.recognizer"
        )
        if self.is_built_in or is_short:  # the built-in singers sing no words
            config = replace(config, preview=replace(config.preview, recognizer=None))
        return Previewer(config, self.extractor, self.vocoder.vocoder, self.singers, self.clip_batch, self.samples)

    def export(self) -> None:
        remove_partials(self.voice_folder)
        features, vocoder = self.extractor.store_in(self.voice_folder), self.vocoder.store_in(self.voice_folder)
        voice = replace(self.voice_config(), features=features, vocoder=vocoder)
        origin = None if self.start.is_own else self.base
        old_singers = origin.config.singers if origin and not self.is_from_base_model else None
        folder = origin.folder if origin else None
        is_next_round = bool(folder and (folder / LEARNT).is_file())
        start_card(self.voice_folder, self.singers, self.config.card, folder, old_singers, is_next_round)
        if self._is_grafted:
            credit_base(self.voice_folder, BASE_FOLDER)
        save_bundle(self.voice_folder, voice, self.averaged_model, CardConfig())
        steps, minutes = self.progress.best_step or self.progress.step, round(self.progress.seconds / 60, 2)
        provenance = Provenance(self.start.origin, steps, minutes, self._singer_data, tuple(self._warnings()))
        earlier, needed = self.heritage.steps, self.heritage.steps + self.enough_steps
        write_provenance(self.voice_folder, replace(provenance, earlier_steps=earlier, needed_steps=needed))

    def _warnings(self) -> Iterator[str]:
        """They travel with the voice, so they name no file."""
        yield from self.heritage.warnings
        if spoilt := spoilt_files(file_notes(self.corpus.takes)):
            total = len(self.corpus.takes)
            which = f"{len(spoilt)} of its {total} takes" if total > 1 else "Its only take"
            yield (
                f"{which} {'have' if len(spoilt) > 1 else 'has'} instruments, other voices or reverb, which it has "
                "learnt too. Train on dry solo takes alone."
            )
        if (lacking := self.enough_steps - self.progress.step) > 0:
            had, more = self.heritage.steps + self.progress.step, counted(self.progress.minutes_for(lacking), "minute")
            yield f"It had {counted(had, 'step')} of training, and needs {had + lacking}. Train on for {more}."

    @cached_property
    def _singer_data(self) -> dict[str, SingerData]:
        """With that of the voice being fine-tuned. A singer who has ever sung is not taken for a speaker."""
        known = read_provenance(self.base.folder) if self.base and not self.is_from_base_model else None
        data = (known.singers if known else {}) | self.heritage.data
        for singer in () if self.config.model.is_base else self.corpus.singers:
            clips = self.corpus.train[singer.name]
            some = np.concatenate([np.append(clip.pitch(), 0) for clip in clips[:: len(clips) // JUDGED_CLIPS + 1]])
            share = round(held_share(some, self.config.features.mel.frame_rate), 3)
            files = sum(take.recording.singer == singer.name and bool(take.clips) for take in self.corpus.takes)
            if self.heritage.learnt_before(singer):
                before = data.get(singer.name, SingerData(0, 0))
                files = before.files + files if before.files else 0  # which stands for an unknown number
                share = max(share, before.held_share)
            data[singer.name] = SingerData(files, share)
        return data

    def before_training(self) -> None:
        super().before_training()
        train, is_saved = self.config.train, is_voice(self.voice_folder)
        steps = min(train.save_every, train.valid_every, self.limits.steps or train.save_every)
        seconds = min(60 * train.save_minutes, self.limits.seconds or 60 * train.save_minutes)
        first = f"after {steps} steps or {duration_text(seconds)}"
        log.info(f"The voice can be tried {'now' if is_saved else first}, even while it trains:")
        log.info(f"  {self._convert_command()}")

    def closing_lines(self) -> list[str]:
        return [f"The voice is in {self.voice_folder}. To convert a song:", f"  {self._convert_command()}"]

    def _convert_command(self) -> str:
        command = ["melisma", "convert", str(self.voice_folder), str(self.example_song), "-o", "converted.wav"]
        if self.config.model.is_base:  # one of its speakers, in another's voice
            files = [clips[0].take.recording.path for clips in self.corpus.train.values()]
            command[3:4] = [str(files[0]), f"--reference={files[-1]}"]
        elif len(self.singers) > 1:
            command.append(f"--singer={self.corpus.singers[0].name}")
        return shlex.join(command)
