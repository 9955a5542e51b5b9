from pathlib import Path

import jinja2
import numpy as np
import pytest

from array_asr import ArrayRecognizer, Corpus, report
from array_asr.analysis.durations import analyze_durations
from array_asr.analysis.listeners import analyze_listeners
from array_asr.analysis.vowels import analyze_vowels
from array_asr.combiners.vote import Vote
from array_asr.corpus.splits import make_split
from array_asr.evaluation.conditions import make_conditions
from array_asr.evaluation.examples import inspect
from array_asr.evaluation.experiment import Experiment
from array_asr.evaluation.grid import Grid, make_grid
from array_asr.evaluation.protocols import ExperimentProtocol, ProtocolPart
from array_asr.evaluation.runner import run
from array_asr.report.analysis_files import write_analysis
from array_asr.report.comparison_files import write_protocol_report, write_report
from array_asr.report.page import write_page
from array_asr.report.recording_plot import plot_example
from tests.factories import write_corpus


def test_every_template_renders(array_corpus, tmp_path, monkeypatch):
    """Type checking does not cover the names in templates, so each must be rendered with real results."""
    template_names, get_template = set(), jinja2.Environment.get_template

    def record_template(environment, name, *arguments):
        template_names.add(name)
        return get_template(environment, name, *arguments)

    monkeypatch.setattr(jinja2.Environment, "get_template", record_template)
    grid, conditions = make_grid(combiner=["single", "vote"]), make_conditions(sweeps={"states": [4, 6]})
    comparison = run(Experiment(make_split(array_corpus), grid, conditions))
    parts = [ProtocolPart("part", comparison.experiment, [])]
    protocol = ExperimentProtocol("sweep", "Title", "curve", "Caption.", parts, ["A deviation."])
    vowels = Corpus.load(
        write_corpus(tmp_path, words=("aa", "ee"), takes_per_word=3, speakers=("ana", "ben"), channels=1)
    )
    answers_path = tmp_path / "answers.csv"
    answers_path.write_text("speaker,group,listener,word,heard\nana,A,L1,go,no\nben,B,L1,go,go\n")
    expected_phrases = {
        write_report(comparison, tmp_path / "comparison"): ["states=6", ">ben<", "Mic 3", "<h2>Recordings"],
        write_protocol_report(protocol, {"part": comparison}, tmp_path / "protocol"): [
            "Bands",
            "A deviation.",
        ],
        write_analysis(analyze_durations(vowels, lexicon="spanish"), tmp_path): ["ms on average", ">ben<"],
        write_analysis(analyze_vowels(vowels), tmp_path): ["The closest pair is “aa” and “ee”", ">ben<"],
        write_analysis(analyze_listeners(answers_path), tmp_path): ["Listeners understood 50.0%", ">no<"],
    }
    for path, phrases in expected_phrases.items():
        assert [phrase for phrase in phrases if phrase not in path.read_text(encoding="utf-8")] == []
    assert template_names == {path.name for path in Path(report.__file__).with_name("templates").iterdir()}


def test_write_page_rejects_undefined_name(tmp_path):
    with pytest.raises(jinja2.UndefinedError, match="title"):
        write_page(tmp_path / "report.html", "protocol.html", protocol=None)


class InvertedVote(Vote):
    """Selects the word with the lowest score, so that any other system is better."""

    def decide(self, scores, streams):
        return -scores.mean(axis=0)


@pytest.mark.parametrize(
    ("combiner", "expected_label"),
    [("delay-and-sum", "Scored: delay-and-sum"), ("vote", "Scored: vote, 3 streams")],
)
def test_example_plot_shows_streams_of_best_system(array_corpus, combiner, expected_label):
    """The last row must show the recognizer input of the best system, which is second in the grid."""
    best = ArrayRecognizer(combiner=combiner)
    grid = Grid.of({"worst": ArrayRecognizer(combiner=InvertedVote(), channels=[1, 2]), "best": best})
    example = inspect(run(Experiment(make_split(array_corpus), grid)), item=0)
    streams = best.prepare_utterance(example.take).streams
    axes = plot_example(example).axes[0]
    assert axes.get_yticklabels()[-1].get_text() == expected_label
    for stream, polygon in zip(streams, axes.collections[-len(streams) :], strict=True):
        envelope = np.sqrt(stream.power.sum(axis=1))
        times, lower_edge = polygon.get_paths()[0].vertices[1 : len(envelope) + 1].T
        assert times[0] == pytest.approx((stream.first_frame + 0.5) * stream.framing.shift)
        assert np.corrcoef(-lower_edge, envelope)[0, 1] == pytest.approx(1)
