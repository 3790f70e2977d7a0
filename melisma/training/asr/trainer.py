"""Fine-tuning a Whisper on CTC and attention together."""

import shlex
from functools import cached_property
from typing import cast

from torch import nn

from melisma.asr.ctc import greedy_search
from melisma.asr.error_rates import error_rates
from melisma.asr.finetuned import TrainedRecognizer
from melisma.asr.ngrams import NGrams, count_ngrams
from melisma.audio.seeds import Stream, derive
from melisma.config import Config, OptimizerConfig
from melisma.data.cache import Cache
from melisma.data.corpus import HELD_OUT, Listing, Preparer
from melisma.errors import MelismaError
from melisma.io.atomic import remove_partials
from melisma.io.console import log
from melisma.io.hub import RECOGNIZER_PLACE
from melisma.models.recognizer.head import BLANK, Trained
from melisma.models.recognizer.model import RecognizerModel, save_recognizer
from melisma.modules.whisper import LogMel
from melisma.training.asr.batches import BucketSampler, Speech, SpeechLoader
from melisma.training.asr.corpus import Script, make_script, report_script
from melisma.training.asr.objective import JointObjective
from melisma.training.asr.previews import ReadingPreviewer
from melisma.training.asr.utterances import TRANSCRIPTS, Labeller
from melisma.training.asr.whispers import StartingWhisper, Transcriber
from melisma.training.checkpoints import Identity
from melisma.training.trainer import BaseTrainer
from melisma.training.validation import ClipScores

PART = "model"


class RecognizerTrainer(BaseTrainer[Speech, Speech]):
    result, outputs = RECOGNIZER_PLACE, (TRANSCRIPTS,)

    def __init__(self, config: Config) -> None:
        if not (config.data.recordings or config.data.collections):
            raise MelismaError("A recogniser needs recordings with words, and the built-in singers have none.")
        self.listing, self.settings = Listing.of(config.data), config.recognizer
        self.start = StartingWhisper(config.train.init_from or self.settings.model, self.settings.language)
        super().__init__(config)
        self.cache = Cache(self.folder.path / "cache", show_progress=self.group.is_main)
        self.score_name = "cer" if self.settings.ctc_weight else "total"
        self.recognizer_folder = self.folder.path / RECOGNIZER_PLACE
        self._prepared: Identity = {}

    def identity(self) -> Identity:
        settings = self.settings
        shape = {"frozen_layers": settings.frozen_layers, "head_width": settings.head.width}
        return {"recognizer": {**shape, "ctc_alone": settings.ctc_weight == 1}, **self._prepared}

    def prepare(self) -> None:
        config, settings, start = self.config, self.settings, self.start
        self.script = script = self._read_script()
        sentences = [each.sentence for each in script.train]
        self.trained = Trained(
            "".join(sorted(set("".join(sentences)))),
            start.language,
            settings.head,
            settings.language_model,
            settings.frozen_layers,
            settings.ctc_weight,
        )
        self.counts = count_ngrams(sentences, settings.language_model.order)
        self.sampler = BucketSampler(script.train, config.train.batch_size, config.seed)
        log_mel = LogMel(start.model.config.num_mel_bins)
        self.loader = SpeechLoader(log_mel, self.trained.symbols, start.tokens, settings.augment)
        self.seconds_per_weight = sum(each.seconds for each in script.train) / len(script.train)
        self.validation_digest = f"{script.validation_digest()} {self.score_name}"
        self._prepared = {"alphabet": self.trained.alphabet, "starting weights": start.fingerprint}

    def _read_script(self) -> Script:
        settings, start = self.settings, self.start
        preparer = Preparer(self.config.data, self.config.features, self.cache, None)
        takes = {HELD_OUT: preparer.prepare(self.listing.train)}
        takes |= {name: preparer.prepare(each) for name, each in self.listing.valid.items()}
        clips = [clip for take in takes[HELD_OUT] for clip in take.clips]
        start.language = self.group.on_main(lambda: start.settled_language(clips))
        model = Transcriber(settings.transcriber, start.language, self.group.device) if settings.transcriber else None
        label = Labeller(self.cache, settings.encoding, model)
        found = {name: label(each) for name, each in takes.items()}
        return make_script(found, label.notes, start.can_say, self.config.data.valid_share)

    def describe_data(self) -> None:
        self.cache.prune()
        log.info(f"Language: {self.start.language or 'en'}. recognizer.language names another.")
        report_script(self.script, self.settings.transcriber, self.folder.path)

    def build(self) -> dict[str, tuple[nn.Module, OptimizerConfig]]:
        model = RecognizerModel(self.start.model, self.trained)
        model.freeze()
        objective = JointObjective(model, len(self.start.prompt(self.start.language)), self.settings.whisper_rate_share)
        return {PART: (objective, self.config.train.optimizer)}

    @property
    def averaged(self) -> JointObjective:
        return cast(JointObjective, self.weights.average[PART])

    def items_per_epoch(self) -> float:
        return len(self.script.train)

    def load_batch(self, step: int, positions: range) -> Speech:
        seeds = [derive(self.config.seed, Stream.AUGMENT, step, position) for position in positions]
        return self.loader([self.sampler(step, position) for position in positions], seeds)

    def validation_sizes(self) -> dict[str, int]:
        return {name: len(utterances) for name, utterances in self.script.valid.items()}

    def validate(self, name: str, index: int) -> ClipScores:
        utterance, model = self.script.valid[name][index], self.averaged.model
        batch = self.to_device(self.loader([utterance]))
        log_probs = model.ctc(states := model.states(batch.mel))
        heard = self.trained.text(greedy_search(log_probs[0].cpu().numpy(), BLANK))
        sums = {key: float(loss.total) for key, loss in self.averaged.losses(batch, states, log_probs).items()}
        return sums | {"cer": error_rates([(utterance.sentence, heard)])["cer"] or 0.0}, 1

    def preview(self, step: int) -> dict[str, float]:
        return self.previewer(self.script.valid, step) if self.config.preview.clips else {}

    @cached_property
    def previewer(self) -> ReadingPreviewer:
        ngrams = NGrams(self.counts, len(self.trained.alphabet))
        listener = TrainedRecognizer(self.averaged.model, self.start.processor, ngrams, beams=1)
        return ReadingPreviewer(self.config, listener, self.loader, self.reporter.board, self.folder.path / "samples")

    def export(self) -> None:
        remove_partials(self.folder.path)
        save_recognizer(self.recognizer_folder, self.averaged.model, self.start.processor, self.counts)

    def closing_lines(self) -> list[str]:
        content = [f"features.content.0.model={self.recognizer_folder}", "features.content.0.layer=null"]
        return [
            f"The recogniser is in {self.recognizer_folder}. To train a voice on it, or to score one with it:",
            f"  {shlex.join(['melisma', 'train', 'RECORDINGS', '--out', 'RUN', *content])}",
            f"  melisma evaluate VOICE RECORDINGS -o REPORT {shlex.quote(f'--recognizer={self.recognizer_folder}')}",
        ]
