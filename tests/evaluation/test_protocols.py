from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from array_asr import ChoiceError, Corpus, InputError, Take
from array_asr.corpus.uaspeech import load_word_codes
from array_asr.corpus.word_lists import read_word_list
from array_asr.evaluation.paper_tables import build_paper_tables
from array_asr.evaluation.protocols import plan_protocol
from array_asr.evaluation.runner import run


def make_takes(words, count, speaker="M01", group=""):
    return [
        Take(Path(f"{speaker}/{w}{n}.wav"), w, speaker, group, str(n)) for w in words for n in range(count)
    ]


def run_protocol(protocol):
    results = {part.name: run(part.experiment) for part in protocol.parts}
    return build_paper_tables(protocol, results), results


def test_hasegawa_split_matches_paper():
    digits, passage = read_word_list("digits"), ["grandfather", "wish"]
    single_take_words = read_word_list("radio") + read_word_list("commands")
    protocol = plan_protocol(
        "hasegawa-table3", Corpus(make_takes(digits, 3) + make_takes(single_take_words + passage, 1))
    )
    word_counts = [
        [Counter(take.word for take in takes) for takes in (fold.train, fold.test)]
        for part in protocol.parts
        for fold in part.experiment.split.folds
    ]
    assert word_counts == [
        [Counter(digits + passage), Counter(2 * digits + single_take_words)],
        [Counter(digits + passage), Counter(2 * digits)],
        [Counter(2 * digits), Counter(digits)],
    ]
    assert all(system.params["plain"] for part in protocol.parts for system in part.experiment.grid.systems)
    assert protocol.deviations[0] == "The number of speakers is 1, not 4."


def test_hasegawa_table_has_paper_columns_and_lists_deviations(array_corpus):
    protocol = plan_protocol(
        "hasegawa-table3", Corpus([replace(t, word=f"qq{t.word}") for t in array_corpus])
    )
    (table,), results = run_protocol(protocol)
    assert (
        " ".join(heading.split()[0] for heading in table.headings) == "Speaker H HV DS H HV DS Word WF WFV DS"
    )
    assert [row[0] for row in table.rows] == ["ana", "ben", "All"]
    digits = results["digits"]
    assert table.rows[-1][4:6] == [
        100 - digits.compute_channel_error_rates(0, 0).pooled_wer,
        100 - 100 * digits.error_mask[0, 0].mean(),
    ]
    for phrase in ("its own 3", "Word HMMs replace", "microphones is 3, not 7"):
        assert phrase in " ".join(protocol.deviations)


def test_saz_parts_share_speaker_disjoint_folds():
    groups = list(enumerate(5 * ["Control"] + 2 * ["aphasia"] + 2 * ["dyslalia"]))
    corpus = Corpus(
        [take for n, group in groups[::-1] for take in make_takes(["sol", "pan"], 1, f"s{n}", group)]
    )
    control, mismatched, matched = (
        part.experiment.split.folds for part in plan_protocol("saz-tables", corpus).parts
    )
    assert len(control) == len(mismatched) == len(matched) == 4
    for first, second, third in zip(control, mismatched, matched, strict=True):
        assert (second.train, second.test) == (first.train, third.test)
        assert {take.group for take in first.train + first.test} == {"Control"}
        training_speakers = {take.speaker for take in first.train + third.train}
        assert training_speakers.isdisjoint(take.speaker for take in first.test + third.test)


def test_saz_tables_and_figure_have_paper_layout(array_corpus):
    protocol = plan_protocol("saz-tables", array_corpus)
    (baseline, frequency, *others), _ = run_protocol(protocol)
    assert baseline.headings == ["Training set", "Test set", "Mean WER", "STDV WER"]
    assert frequency.headings[-1] == "Improvement"
    assert (frequency.rows[0][:2], len(others)) == (["Non-path."] * 2, 2)
    assert "no pathological group" in " ".join(protocol.deviations)
    (curve,), _ = run_protocol(plan_protocol("saz-figure2", array_corpus))
    assert dict(curve.rows)[24] == baseline.rows[0][2]


@pytest.mark.parametrize("name, count, unseen_count", [("uaspeech-155", 155, 0), ("uaspeech-255", 255, 100)])
def test_uaspeech_trains_on_blocks_1_and_3_and_tests_on_2(name, count, unseen_count):
    takes = [
        Take(
            Path(f"{speaker}_{block}_{code}.wav"),
            word,
            speaker,
            take=block,
            extra={"block": block, "code": code},
        )
        for (block, code), word in load_word_codes().items()
        for speaker in ("F02", "M01")
        if (speaker, block, code) != ("M01", "B3", "D1")
    ]
    protocol = plan_protocol(name, Corpus(takes))
    fold = protocol.parts[0].experiment.split.folds[0]
    assert Counter((t.speaker, t.take) for t in fold.train) == {("F02", "B1"): count, ("F02", "B3"): count}
    assert Counter((t.speaker, t.take) for t in fold.test) == {("F02", "B2"): count}
    assert sum(take.extra["code"].startswith("UW") for take in fold.test) == unseen_count
    assert protocol.deviations == [f"Of {count} words a block, M01 has {count - 1} in B3."]


def test_plan_protocol_rejects_incompatible_arguments(array_corpus):
    with pytest.raises(ChoiceError, match="fixes the combiner"):
        plan_protocol("saz-tables", array_corpus, grid_params={"combiner": ["mvdr"]})
    with pytest.raises(ChoiceError, match="hasegawa-table3"):
        plan_protocol("table3", array_corpus)
    with pytest.raises(InputError, match="UA-Speech tree"):
        plan_protocol("uaspeech-155", array_corpus)
