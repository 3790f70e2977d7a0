import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import LETTERS, RATE, ROOT, SENTENCES, board, last_state, metrics, spell, vowel, write
from safetensors.torch import load_file

from melisma import MelismaError, Voice
from melisma.asr.ctc import beam_search
from melisma.asr.error_rates import error_rates
from melisma.asr.lyrics import lyrics_beside
from melisma.asr.ngrams import NGrams, count_ngrams
from melisma.config import ContentConfig, SpecAugmentConfig
from melisma.config.loader import load_config
from melisma.features.encoders import load_encoder
from melisma.formats.recognizer import load_recognizer
from melisma.io.pretrained import load_whisper
from melisma.training.asr.batches import NO_TOKEN, BucketSampler, spec_augment
from melisma.training.factory import make_trainer

RECIPE = ROOT / "egs/recognizer/whisper_ctc.json"
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def make(talker):
    def trainer(recordings, run, *settings):
        small = [f"recognizer.model={talker}", "recognizer.head.width=32", "recognizer.language=tr", "preview.clips=0"]
        folders = [f"data.recordings={recordings}", f"run.dir={run}"]
        return make_trainer(load_config(RECIPE, [*folders, *small, "train.max_steps=2", *settings]))

    return trainer


@pytest.fixture(scope="module")
def trained(make, spelt, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    write(folder / "extra/stranger/a.wav", spell("aжa歌ç"))
    (folder / "extra/stranger/a.txt").write_text("aжa歌ç <b>|", encoding="utf-8")
    quick = ["train.max_steps=5", "train.batch_size=4", "train.optimizer.learning_rate=0.01", "preview.clips=1"]
    trainer = make(spelt, folder / "run", *quick, f"data.valid_sets.extra={folder / 'extra'}")
    trainer.run()
    return trainer


def test_it_reports_each_decoding_and_loss(trained):
    lines = metrics(trained.folder.path)
    assert lines[0]["loss/total"] == pytest.approx((lines[0]["loss/ctc"] + lines[0]["loss/attention"]) / 2)
    figures = [f"{how}_{rate}" for how in ("greedy", "beam", "ngram", "attention") for rate in ("wer", "cer")]
    assert set(lines[-1]) == {"step", *(f"preview/{name}/{f}" for name in ("heldout", "extra") for f in figures)}
    events = board(trained.folder.path)
    table = events.Tensors("extra/examples/text_summary")[-1].tensor_proto.string_val[0].decode()
    assert all(part in table for part in ("target (text file)", "uncollapsed CTC", "ngram", "attention"))
    assert "<b>" not in table
    assert ("extra-1/target" in events.Tags()["audio"], "extra-1/mels" in events.Tags()["images"]) == (True, True)


def test_both_readings_of_a_sentence_are_held_out_of_training_and_the_language_model(trained):
    (held,) = {each.sentence for each in trained.corpus.valid["heldout"]}
    assert (len(trained.corpus.valid["heldout"]), len(trained.corpus.train)) == (2, 14)
    counts = json.loads((trained.recognizer_folder / "ngrams.json").read_text(encoding="utf-8"))
    assert counts == count_ngrams([each.sentence for each in trained.corpus.train if each.sentence != held], 5)


def test_frozen_layers_stay_and_whisper_learns_slowly(trained, talker):
    before, after = (load_file(folder / "model.safetensors") for folder in (talker, trained.recognizer_folder))
    moved = {name for name in before if not torch.equal(before[name], after[name])}
    assert {"model.encoder.layers.1.fc1.weight", "model.decoder.layers.0.fc1.weight"} <= moved
    assert not [name for name in moved if any(part in name for part in ("encoder.layers.0", "conv", "embed"))]
    rates = {group["lr"] for group in trained.weights.optimizers["model"].optimizer.param_groups}
    assert min(rates) / max(rates) == pytest.approx(0.05)


@torch.no_grad()
def test_the_attention_loss_is_transformers_own_and_padding_changes_no_loss(trained):
    objective, pair = trained.averaged, [trained.corpus.train[0], trained.corpus.train[3]]
    together, apart = objective(trained.loader(pair)), [objective(trained.loader([each])) for each in pair]
    for name, loss in together.items():
        assert float(loss.total) == pytest.approx(sum(float(each[name].total) for each in apart), rel=1e-4)
    batch = trained.loader(pair[:1])
    labels = batch.tokens[:, 1:].clone()
    labels[:, :3] = -100
    states = (objective.model.states(batch.mel),)
    theirs = objective.model.whisper(encoder_outputs=states, decoder_input_ids=batch.tokens[:, :-1], labels=labels)
    assert float(apart[0]["attention"].total) == pytest.approx(float(theirs.loss), rel=1e-4)
    spelling = trained.pretrained.processor.decode(batch.tokens[batch.tokens != NO_TOKEN])
    assert spelling == f"<|startoftranscript|><|tr|><|transcribe|><|notimestamps|> {pair[0].words.text}<|endoftext|>"
    assert trained.pretrained.tokens("<|endoftext|>").count(int(batch.tokens[0, -1])) == 1


def test_a_recogniser_levels_audio_as_it_was_trained_to(make, spelt, tmp_path):
    make(spelt, tmp_path, "features.level=0.02").run()
    (piece,) = load_recognizer(str(tmp_path), CPU).pieces(vowel(200), RATE)
    assert piece.std() == pytest.approx(0.02, rel=0.05)


def test_ctc_alone_leaves_the_decoder_out(make, spelt, tmp_path):
    make(spelt, tmp_path, "recognizer.ctc_weight=1").run()
    assert {key for key in metrics(tmp_path)[0] if "loss/" in key} == {"loss/total", "loss/ctc"}
    assert not [name for name in last_state(tmp_path) if name.startswith("optimizer") and "decoder" in name]
    assert set(load_recognizer(str(tmp_path), CPU, beams=2)(spell("aж"), RATE).text) <= set(LETTERS)


@pytest.mark.slow
def test_whisper_tiny_learns_to_spell_a_new_script(make, spelt, tmp_path):
    real = ["recognizer.model=openai/whisper-tiny", "recognizer.frozen_layers=3", "recognizer.head.width=64"]
    quick = ["train.max_steps=200", "train.batch_size=4", "recognizer.augment.enabled=false", "data.valid_share=0"]
    make(spelt, tmp_path, "recognizer.ctc_weight=1", *real, *quick).run()
    for beams in (1, 4):
        recognizer = load_recognizer(str(tmp_path), CPU, beams)
        assert error_rates((text, recognizer(spell(text), RATE).text) for text in SENTENCES)["cer"] < 0.15


def test_the_folder_is_a_whisper_a_recogniser_and_a_content_encoder(cli, trained, spelt, tiny, tmp_path, said):
    folder = shutil.copytree(trained.recognizer_folder, tmp_path / "recognizer")
    assert load_whisper(folder)[0].config.d_model == 16
    audio = trained.corpus.train[0].audio()
    with torch.no_grad():
        heard = np.exp(load_recognizer(str(folder), CPU).posteriors(audio))
    assert np.allclose(
        load_encoder(ContentConfig(layer=1, posteriors=True), folder)(torch.tensor(audio)), heard, atol=1e-4
    )
    load_encoder(ContentConfig(layer=1), folder)
    assert sum("was frozen" in message for message in said) == 1

    content = [{"model": str(folder)}, {"model": str(folder), "posteriors": True}]
    cli("train", spelt, "--out", tmp_path / "run", *tiny, f"features.content={json.dumps(content)}")
    write(tmp_path / "songs/a.wav", spell("aж"))
    cli(
        "evaluate",
        tmp_path / "run",
        tmp_path / "songs",
        "-o",
        tmp_path / "report",
        "--recognizer",
        folder,
        "--speaker-model=none",
    )
    assert "Not measuring the words" not in " ".join(said)
    expected = Voice.load(tmp_path / "run").convert(spell("aж"), RATE, "low")
    alone = shutil.move(tmp_path / "run/voice", tmp_path / "alone")
    shutil.rmtree(folder)
    assert Voice.load(alone).config.content_widths == (16, len(LETTERS) + 1)
    assert np.array_equal(Voice.load(alone).convert(spell("aж"), RATE, "low"), expected)


def test_what_cannot_be_a_recogniser_is_refused(make, whisper, talker, spelt, tmp_path):
    with pytest.raises(MelismaError, match="no CTC head"):
        load_encoder(ContentConfig(posteriors=True), talker)
    for setting, message in [
        (f"recognizer.model={whisper}", "not a whole Whisper"),
        ("recognizer.language=klingon", "knows no language"),
        ("recognizer.encoding=hex", "no encoding hex"),
        ("recognizer.frozen_layers=3", "has 2 layers"),
        ("data.recordings=null", "needs recordings with words"),
    ]:
        with pytest.raises(MelismaError, match=message):
            make(spelt, tmp_path / message, setting).run()


def test_missing_texts_are_model_labelled_apart_and_overlong_ones_are_named(
    make, spelt, talker, tmp_path, said, monkeypatch
):
    folder, run = shutil.copytree(spelt, tmp_path / "in"), tmp_path / "run"
    (folder / "low/0.txt").unlink()
    (folder / "low/1.txt").write_text("aa" * 9)  # fewer letters than frames, but each repeat needs a blank
    write(folder / "low/long.wav", np.tile(spell(SENTENCES[0]), 56))
    (folder / "low/long.txt").write_text("abc")
    monkeypatch.setattr("melisma.asr.recognizers.TOKENS_PER_SECOND", 0)  # random weights never stop talking
    before = set(folder.rglob("*"))
    trainer = make(folder, run, f"recognizer.transcriber={talker}", "recognizer.language=null")
    trainer.run(prepare_only=True)
    assert set(folder.rglob("*")) == before
    labels = json.loads((run / "model_labelled.json").read_text(encoding="utf-8"))
    assert [each["clip"] for each in labels["clips"]][:3] == ["low/0.wav #1", "low/long.wav #1", "low/long.wav #2"]
    assert labels["model_labelled_by"] == str(talker)
    assert any("low/1.wav: its text is too long for CTC" in message for message in said)
    assert any("Text not used: low/long.wav" in message for message in said)
    assert "low/1.wav" not in {each.name for each in trainer.corpus.train}
    make(folder, run, "recognizer.transcriber=null").run(prepare_only=True)
    assert any("low/0.wav: it has no text" in message for message in said)


def test_a_named_sets_sentences_are_not_trained_on(make, spelt, tmp_path):
    with pytest.raises(MelismaError, match="a validation set has its sentence"):
        make(spelt, tmp_path, f"data.valid_sets.same={spelt}").run(prepare_only=True)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("shift_jis", "さくら さくら やよいの空は"),
        ("euc_jp", "さくら さくら やよいの空は"),
        ("gbk", "好一朵美丽的茉莉花"),
        ("big5", "好一朵美麗的茉莉花"),
        ("euc_kr", "아리랑 고개로 넘어간다"),
        ("cp1251", "Во поле берёза стояла"),  # noqa: RUF001
        ("cp1254", "Üsküdar'a gider iken aldı da bir yağmur"),  # noqa: RUF001
        ("cp1252", "El niño cantó"),
        ("utf-16", "歌 é"),
        ("utf-8-sig", "歌 é"),
    ],
)
def test_text_is_read_as_unicode_or_in_the_stated_encoding(tmp_path, encoding, text):
    (tmp_path / "a.txt").write_bytes(f"{text}\r\n".encode(encoding))
    is_unicode = encoding.startswith("utf")
    assert lyrics_beside(tmp_path / "a.wav", "cp1254" if is_unicode else encoding).text == text
    if not is_unicode:
        with pytest.raises(MelismaError, match=r"not Unicode.*recognizer\.encoding"):
            lyrics_beside(tmp_path / "a.wav")


def test_an_epoch_covers_every_utterance_in_batches_of_like_length(trained):
    first = trained.corpus.train[0]
    utterances = [replace(first, name=str(n), clips=first.clips * n) for n in range(1, 51)]
    sampler = BucketSampler(utterances, 4, seed=0)
    epochs = [[[int(sampler(13 * e + step, p).name) for p in range(4)] for step in range(13)] for e in range(2)]
    assert {length for batch in epochs[0] for length in batch} == set(range(1, 51))
    assert sum(4 * max(batch) for batch in epochs[0]) < 1.15 * np.sum(epochs[0])
    assert epochs[0] != epochs[1]


def test_spec_augment_masks_whole_frames_and_whole_bands_within_its_limits():
    mel = torch.randn(300, 80, generator=torch.Generator().manual_seed(0))
    changed = spec_augment(mel, SpecAugmentConfig(), seed=1) != mel
    frames, bands = changed.all(1), changed.all(0)
    assert torch.equal(changed, frames[:, None] | bands)
    assert (0 < frames.sum() <= 30, 0 < bands.sum() <= 32) == (True, True)


def test_ngrams_are_witten_bells_and_steer_the_beam():
    ngrams = NGrams(count_ngrams(["ab", "ab", "ac"], 2), 3)
    alone = (2 + 3 / 3) / (6 + 3)
    assert math.exp(ngrams.log_probability("a", "b")) == pytest.approx((2 + 2 * alone) / (3 + 2))
    for before in ("", "a", "zz"):
        assert sum(math.exp(ngrams.log_probability(before, letter)) for letter in "abc") == pytest.approx(1)

    def bonus(prefix, symbol):
        return ngrams.log_probability("".join(" abc"[each] for each in prefix), " abc"[symbol])

    log_probs = np.log([[0.01, 0.97, 0.01, 0.01], [0.01, 0.01, 0.45, 0.53]])
    assert (beam_search(log_probs, 0, 4), beam_search(log_probs, 0, 4, bonus)) == ([1, 3], [1, 2])
