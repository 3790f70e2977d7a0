"""Fine-tuning a Whisper on CTC and attention together."""

import shlex
from functools import cached_property
from typing import cast

import torch.nn.functional as F
from torch import Tensor, nn

from melisma.asr.ctc import greedy_search
from melisma.asr.error_rates import error_rates
from melisma.asr.finetuned import FineTunedRecognizer
from melisma.asr.ngrams import NGrams, count_ngrams
from melisma.config import Config, OptimizerConfig
from melisma.data.cache import Cache
from melisma.data.corpus import HELD_OUT, Listing, Preparer
from melisma.dsp.seeds import SeedUse, derive
from melisma.errors import MelismaError
from melisma.formats.recognizer import save_recognizer
from melisma.io.console import log
from melisma.io.hub import RECOGNIZER_PLACE, locate_model
from melisma.io.tensors import CONFIG
from melisma.io.text import read_json
from melisma.models.recognizer.head import BLANK, RecognizerMeta
from melisma.models.recognizer.model import RecognizerModel
from melisma.modules.losses import Loss, Losses
from melisma.modules.whisper import LogMel
from melisma.training.asr.batches import NO_TOKEN, BucketSampler, SpeechBatch, SpeechCollator
from melisma.training.asr.corpus import SpeechCorpus, report_utterances, split_utterances
from melisma.training.asr.previews import RecognizerPreviewer
from melisma.training.asr.utterances import TRANSCRIPTS, Labeller
from melisma.training.asr.whispers import PretrainedWhisper, Transcriber
from melisma.training.checkpoints import Identity
from melisma.training.places import is_there
from melisma.training.trainer import BaseTrainer
from melisma.training.validation import ClipScores

PART = "model"


class JointObjective(nn.Module):
    """Each utterance counts once, by its mean over characters or tokens."""

    def __init__(self, model: RecognizerModel, prompt_length: int, whisper_lr_ratio: float) -> None:
        super().__init__()
        self.model, self.prompt_length = model, prompt_length
        self.lr_multipliers = {"model.whisper.": whisper_lr_ratio}

    def forward(self, batch: SpeechBatch) -> Losses:
        states = self.model.states(batch.mel, batch.mask)
        return self.losses(batch, states, self.model.ctc(states, batch.mask))

    def losses(self, batch: SpeechBatch, states: Tensor, log_probs: Tensor) -> Losses:
        share, lengths = self.model.meta.ctc_weight, (batch.symbols != BLANK).sum(1)
        inputs = (log_probs.transpose(0, 1), batch.symbols, batch.mask.sum(1), lengths)
        scores, symbols, frames, characters = (part.cpu() if part.is_mps else part for part in inputs)  # it has no CTC
        each = F.ctc_loss(scores, symbols, frames, characters, BLANK, "none").to(lengths.device)
        ctc = (each / lengths.clamp(min=1)).sum()
        if share == 1:
            return {"total": Loss(ctc), "ctc": Loss(ctc, 0)}
        wanted = batch.tokens[:, 1:] != NO_TOKEN
        wanted[:, : self.prompt_length - 1] = False
        logits = self.model.next_tokens(batch.tokens[:, :-1].clamp(min=0), states, batch.mask, wanted)
        nll = F.cross_entropy(logits, batch.tokens[:, 1:][wanted], reduction="none")
        attention = (nll / wanted.sum(1, keepdim=True).expand_as(wanted)[wanted]).sum()
        return {
            "total": Loss(share * ctc + (1 - share) * attention),
            "ctc": Loss(ctc, 0),
            "attention": Loss(attention, 0),
        }


class RecognizerTrainer(BaseTrainer[SpeechBatch, SpeechBatch]):
    result, outputs = RECOGNIZER_PLACE, (TRANSCRIPTS,)

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        data, start, self.settings = self.config.data, self.config.train.init_from, self.config.recognizer
        if not (data.recordings or data.collections):
            raise MelismaError("A recogniser needs recordings with words, and the built-in singers have none.")
        self.listing, name, language = Listing.of(data), start or self.settings.model, self.settings.language
        # The checkpoint has the weights, so the run's own recogniser serves as well if the first has been moved.
        self._has_start = is_there(name) or not self.resolution.earlier
        if not self._has_start:
            name = str(self.resolution.earlier)
            meta = RecognizerMeta.found_in(read_json(locate_model(name).folder / CONFIG))
            language = language or (meta.language if meta else None)
        self.pretrained = PretrainedWhisper(name, language)
        self.cache = Cache(self.folder.path / "cache", show_progress=self.group.is_main)
        self.score_name = "cer" if self.settings.ctc_weight else "total"
        self.recognizer_folder = self.folder.path / RECOGNIZER_PLACE
        self._prepared: Identity = {}

    def identity(self) -> Identity:
        settings = self.settings
        shape = {"frozen_layers": settings.frozen_layers, "head_width": settings.head.width}
        return {"recognizer": {**shape, "ctc_alone": settings.ctc_weight == 1}, **self._prepared}

    def prepare(self) -> None:
        config, settings, pretrained = self.config, self.settings, self.pretrained
        self.corpus = corpus = self._prepare_corpus()
        sentences = [each.sentence for each in corpus.train]
        self.meta = RecognizerMeta(
            "".join(sorted(set("".join(sentences)))),
            pretrained.language,
            settings.head,
            settings.language_model,
            settings.frozen_layers,
            settings.ctc_weight,
            config.features.level,
        )
        self.counts = count_ngrams(sentences, settings.language_model.order)
        self.sampler = BucketSampler(corpus.train, config.train.batch_size, config.seed)
        log_mel = LogMel(pretrained.model.config.num_mel_bins)
        self.loader = SpeechCollator(log_mel, self.meta.symbols, pretrained.tokens, settings.augment)
        self.seconds_per_weight = sum(each.seconds for each in corpus.train) / len(corpus.train)
        self.validation_digest = f"{corpus.validation_digest()} {self.score_name}"
        self._prepared = {"alphabet": self.meta.alphabet}
        if self._has_start:
            self._prepared["starting weights"] = pretrained.fingerprint

    def _prepare_corpus(self) -> SpeechCorpus:
        settings, pretrained = self.settings, self.pretrained
        preparer = Preparer(self.config.data, self.config.features, self.cache, None)
        takes = {HELD_OUT: preparer.prepare(self.listing.train)}
        takes |= {name: preparer.prepare(each) for name, each in self.listing.valid.items()}
        clips = [clip for take in takes[HELD_OUT] for clip in take.clips]
        pretrained.language = self.group.on_main(lambda: pretrained.settled_language(clips))
        model = (
            Transcriber(settings.transcriber, pretrained.language, self.group.device) if settings.transcriber else None
        )
        label = Labeller(self.cache, settings.encoding, model)
        found = {name: label(each) for name, each in takes.items()}
        return split_utterances(found, label.notes, pretrained.fits_decoder, self.config.data.valid_share)

    def describe_data(self) -> None:
        self.cache.prune()
        log.info(f"Language: {self.pretrained.language or 'en'}. recognizer.language names another.")
        report_utterances(self.corpus, self.settings.transcriber, self.folder.path)

    def build(self) -> dict[str, tuple[nn.Module, OptimizerConfig]]:
        model = RecognizerModel(self.pretrained.model, self.meta)
        model.freeze()
        objective = JointObjective(
            model, len(self.pretrained.prompt(self.pretrained.language)), self.settings.whisper_lr_ratio
        )
        return {PART: (objective, self.config.train.optimizer)}

    @property
    def averaged(self) -> JointObjective:
        return cast(JointObjective, self.weights.average[PART])

    def items_per_epoch(self) -> float:
        return len(self.corpus.train)

    def load_batch(self, step: int, positions: range) -> SpeechBatch:
        seeds = [derive(self.config.seed, SeedUse.AUGMENT, step, position) for position in positions]
        return self.loader([self.sampler(step, position) for position in positions], seeds)

    def validation_sizes(self) -> dict[str, int]:
        return {name: len(utterances) for name, utterances in self.corpus.valid.items()}

    def validate(self, name: str, index: int) -> ClipScores:
        utterance, model = self.corpus.valid[name][index], self.averaged.model
        batch = self.to_device(self.loader([utterance]))
        log_probs = model.ctc(states := model.states(batch.mel))
        transcript = self.meta.text(greedy_search(log_probs[0].cpu().numpy(), BLANK))
        sums = {key: float(loss.total) for key, loss in self.averaged.losses(batch, states, log_probs).items()}
        return sums | {"cer": error_rates([(utterance.sentence, transcript)])["cer"] or 0.0}, 1

    def preview(self, step: int) -> dict[str, float]:
        return self.previewer(self.corpus.valid, step) if self.config.preview.clips else {}

    @cached_property
    def previewer(self) -> RecognizerPreviewer:
        ngrams = NGrams(self.counts, len(self.meta.alphabet))
        recognizer = FineTunedRecognizer(self.averaged.model, self.pretrained.processor, ngrams, beams=1)
        return RecognizerPreviewer(
            self.config, recognizer, self.loader, self.reporter.board, self.folder.path / "samples"
        )

    def export(self) -> None:
        save_recognizer(self.recognizer_folder, self.averaged.model, self.pretrained.processor, self.counts)

    def closing_lines(self) -> list[str]:
        content = [f"features.content.0.model={self.recognizer_folder}", "features.content.0.layer=null"]
        return [
            f"The recogniser is in {self.recognizer_folder}. To train a voice on it, or to score one with it:",
            f"  {shlex.join(['melisma', 'train', 'RECORDINGS', '--out', 'RUN', *content])}",
            f"  melisma evaluate VOICE RECORDINGS -o REPORT {shlex.quote(f'--recognizer={self.recognizer_folder}')}",
        ]
