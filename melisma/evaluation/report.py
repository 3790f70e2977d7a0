"""An evaluation as `metrics.json`, `files.csv` and `report.html`."""

import csv
import io
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any

from melisma.evaluation import excerpts
from melisma.evaluation.comparison import CONFIDENCE, compare
from melisma.evaluation.evaluator import Evaluation, Row
from melisma.evaluation.scorer import MEASURES, Measure
from melisma.evaluation.signals import Scores
from melisma.evaluation.verdict import verdict
from melisma.io.console import log
from melisma.io.ownership import check_replaceable, new_files
from melisma.io.pages import write_page
from melisma.io.text import write_json, write_text

FORMAT_VERSION = 1
FILES = ("report.html", "metrics.json", "files.csv")
MAX_CASES = 40  # on the page; the CSV has every file
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
COLUMNS = {"converted": "converted", "source": "unconverted source", "real": "real singer"}


def check_report_folder(folder: Path, overwrite: bool = False) -> None:
    check_replaceable((folder / name for name in FILES), overwrite)


def write_report(result: Evaluation, folder: Path, settings: dict[str, Any], overwrite: bool = False) -> None:
    check_report_folder(folder, overwrite)
    rows = {label: [row for row in result.rows if row.voice == label] for label in result.labels}
    voices = {label: _voice_summary(own, result) for label, own in rows.items()}
    baseline, *others = rows
    differences = {label: compare(rows[label], rows[baseline]) for label in others}
    labelled = sorted({row.file for row in result.rows if row.words and row.words.model_labelled})
    facts = {"not_measured": result.not_measured, "model_labelled": labelled, "skipped": result.skipped}
    stored = {label: {key: asdict(each) for key, each in found.items()} for label, found in differences.items()}
    metrics = {"settings": settings, "voices": voices, "differences": stored, **facts}

    def shown(scores: Scores, measure: Measure) -> str:
        value = scores.get(measure.key)
        return f"{value:.3f}" if value is not None else "not measured" if measure.group in result.not_measured else "-"

    cases = _cases(result.rows)
    verdicts = [
        f"{label}: {verdict(summary['converted'], result.warnings.get(label, ()))}" for label, summary in voices.items()
    ]
    log.info("\n".join(verdicts))
    page = {"voices": voices, "columns": COLUMNS, "measures": MEASURES, "shown": shown, "seconds": excerpts.SECONDS}
    drawn = [(rows, _picture(rows)) for rows in cases[:MAX_CASES]]
    with new_files([folder / name for name in FILES], overwrite) as staged:
        write_page(
            staged[folder / "report.html"],
            "evaluation.html",
            cases=drawn,
            total=len(cases),
            settings=settings,
            verdicts=verdicts,
            differences=differences,
            **page,
            **facts,
        )
        write_json(staged[folder / "metrics.json"], {"format_version": FORMAT_VERSION, **metrics})
        write_text(staged[folder / "files.csv"], _table(result))
    for label, summary in voices.items():
        log.info(f"{label}\n{'':32}{''.join(f'{title:>20}' for title in COLUMNS.values())}")
        for measure in MEASURES:
            log.info(f"{measure.title:32}" + "".join(f"{shown(summary[column], measure):>20}" for column in COLUMNS))
    for label, found in differences.items():
        log.info(f"{label} less {baseline}, with the {CONFIDENCE:.0%} confidence interval")
        log.info("\n".join(f"{measure.title:32}{found[measure.key]}" for measure in MEASURES if measure.key in found))
    log.info(f"The report is in {folder / 'report.html'}")


def badness(row: Row) -> float:
    """How far a result falls short, adding up the measures that lie between 0 and 1."""
    scores = row.scores
    goods = (scores[key] for key in ("pitch_accuracy", "loudness_correlation", "target_similarity"))
    return sum(1 - good for good in goods if good is not None) + min(max(scores["words_lost"] or 0, 0), 1)


def _voice_summary(rows: Sequence[Row], result: Evaluation) -> dict[str, Any]:
    def summary(chosen: Sequence[Row]) -> dict[str, Any]:
        real = _means([row for row in chosen if row.is_own], of_source=True)
        likeness = [
            value for singer in {row.singer for row in chosen} for value in result.real_likeness.get(singer, [])
        ]
        if real["target_similarity"] is None and likeness:
            real["target_similarity"] = fmean(likeness)
        return {
            "files": len(chosen),
            "converted": _means(chosen),
            "source": _means(chosen, of_source=True),
            "real": real,
        }

    singers = sorted({row.singer for row in rows})
    return summary(rows) | {"singers": {name: summary([row for row in rows if row.singer == name]) for name in singers}}


def _means(rows: Sequence[Row], of_source: bool = False) -> Scores:
    means: Scores = {}
    for key in (measure.key for measure in MEASURES):
        scored = [
            (value, row) for row in rows if (value := (row.source_scores if of_source else row.scores)[key]) is not None
        ]
        means[key] = fmean([value for value, _ in scored], [row.weight(key) for _, row in scored]) if scored else None
    return means


def _cases(rows: Sequence[Row]) -> list[list[Row]]:
    """Every voice's result for one file and singer, the worst first."""
    cases: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        cases.setdefault((row.file, row.singer), []).append(row)
    return sorted(cases.values(), key=lambda case: -max(map(badness, case)))


def _picture(rows: Sequence[Row]) -> str:
    titles = ["converted"] if len(rows) == 1 else [f"voice {number}" for number in range(1, len(rows) + 1)]
    converted = {title: row.excerpt for title, row in zip(titles, rows, strict=True)}
    return excerpts.picture_url({"source": rows[0].source_excerpt, **converted})


def _table(result: Evaluation) -> str:
    def text(value: str) -> str:
        return f"'{value}" if value.lstrip(" ").startswith(FORMULA_STARTS) else value  # or a spreadsheet would run it

    def cell(scores: Scores, measure: Measure) -> str:
        value = scores[measure.key]
        return f"{value:.6g}" if value is not None else "not measured" * (measure.group in result.not_measured)

    table = io.StringIO()
    writer = csv.writer(table)
    keys = [f"{prefix}{measure.key}" for prefix in ("", "unconverted_") for measure in MEASURES]
    writer.writerow(["voice", "file", "singer", "shift", *keys, "words_from", "reference", "recognised"])
    for row in sorted(result.rows, key=badness, reverse=True):
        scores = [cell(scores, measure) for scores in (row.scores, row.source_scores) for measure in MEASURES]
        words = (row.words.origin, row.words.text) if row.words else ("", "")
        writer.writerow(
            [*map(text, (row.voice, row.file, row.singer)), row.shift, *scores, *map(text, (*words, row.transcript))]
        )
    return "\ufeff" + table.getvalue()  # the mark by which Excel knows UTF-8
