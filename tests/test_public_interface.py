"""The stable interface: import paths, signatures, attributes, options, columns and file keys.

Additions pass these tests; a removal, a rename or a changed positional order fails them.
"""

import inspect
import json
import subprocess
import sys
import tomllib
from dataclasses import replace
from importlib import import_module
from operator import attrgetter
from typing import ClassVar

import click
import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

import array_asr
from array_asr import ArrayRecognizer, Corpus, Recording
from array_asr.cli.main import cli
from array_asr.combiners.vote import Vote
from array_asr.frontend.features import FeatureSettings, extract_features
from array_asr.recognizers.protocol import Scores
from array_asr.simulation.scene import Scene
from array_asr.simulation.simulator import Simulator
from tests.golden.cases import load_result
from tests.golden.recognition_cases import CHOICES
from tests.golden.workspace import REPOSITORY, WORDS, Workspace, write_csv

ESTIMATOR_PARAMETERS = (
    "recognizer decoder combiner plain features states mixtures frames lexicon words channels array "
    "direction threshold n_jobs seed encoder"
)
FEATURE_SETTINGS = (
    "kind window shift bands low high cepstra delta_window delta_orders mean_removal floor preemphasis lifter"
)

# "module:name" -> leading positional parameters ("_" has any name), then after "*" keyword parameters.
SIGNATURES = {
    ":ArrayRecognizer": ESTIMATOR_PARAMETERS,
    ":ArrayRecognizer.fit": "self _ words * background",
    ":ArrayRecognizer.recognize": "self _",
    ":ArrayRecognizer.recognize_all": "self _",
    ":ArrayRecognizer.predict": "self _",
    ":ArrayRecognizer.score": "self _ words",
    ":ArrayRecognizer.get_params": "self deep",
    ":ArrayRecognizer.set_params": "self",
    ":ArrayRecognizer.save": "self _",
    ":ArrayRecognizer.load": "_",
    ":Result": "status best confidence start end candidates channels warp_path",
    ":Corpus": "takes notes",
    ":Corpus.load": "",
    ":Corpus.of_speakers": "self _",
    ":Take": "path word * extra",
    ":Take.load": "self",
    ":Recording": "samples rate * microphones",
    ":Recording.load": "_ * start end",
    ":Recording.select": "self _",
    ":word_features": "_ _",
    ":import_hmmlearn": "_ _ _ * margin must_finish combiner",
    "audio.streams:AudioStream": "_ _ _ _",
    "corpus.splits:given": "_ _",
    "parallel:cluster": "address",
    "frontend.features:FeatureSettings": FEATURE_SETTINGS,
    "frontend.features:extract_features": "_ _ word",
    "frontend.scan:scan": "_",
    "frontend.inspection:inspect_takes": "_",
    "beamforming.enhance:enhance": "_ _",
    "hmm.decoders:Decoder": "name frequency_warps _ _ shortlist",
    "combiners.vote:Vote.prepare": "self scan",
    "combiners.vote:Vote.decide": "self _ _",
    "recognizers.protocol:Recognizer.defaults": "_",
    "recognizers.protocol:Recognizer.fit": "self _",
    "recognizers.protocol:Recognizer.use": "self _ _",
    "recognizers.protocol:Recognizer.score": "self _",
    "recognizers.protocol:Recognizer.state": "self",
    "recognizers.protocol:Recognizer.restore": "self _",
    "recognizers.protocol:Options": "features decoder plain states mixtures frames lexicon seed",
    "recognizers.protocol:Example": "word take stream",
    "recognizers.protocol:Scores": "values known warps notes",
    "live.listening:listen": "_ _ * device",
    "live.enrolment:Enrolment": "_ _",
    "live.enrolment:Enrolment.run": "self _",
    "sessions.splitting:split_session": "_ _ * prompts speaker",
    "simulation.scene:Scene.load": "_",
    "simulation.simulator:Simulator": "_ _ * seed",
    "simulation.simulator:Simulator.render": "self _",
    "simulation.batch:simulate_corpus": "_ _ _",
    "evaluation.experiment:Experiment": "_ _ _",
    "evaluation.grid:Grid.of": "_",
    "evaluation.grid:make_grid": "",
    "evaluation.conditions:make_conditions": "_ _ _",
    "evaluation.runner:run": "_ * n_jobs",
    "evaluation.tables:summary": "_",
    "evaluation.examples:inspect": "_ item",
    "evaluation.endpoints:summarise": "_",
    "evaluation.endpoints:match_marks": "_ _",
    "analysis.vowels:analyze_vowels": "_ * aligner",
    "analysis.durations:analyze_durations": "_",
    "analysis.listeners:analyze_listeners": "",
    "analysis.alignment:ForcedAligner.load": "_",
    "analysis.formants:measure_formants": "_ _ _",
    "analysis.distances:symmetric_kl": "_ _",
    "analysis.distances:fisher_ratio": "_ _",
    "report.comparison_plots:plot_ranking": "_",
    "report.comparison_plots:plot_sweep": "_ _",
    "report.comparison_plots:plot_speakers": "_",
    "report.comparison_plots:plot_confusions": "_",
    "report.comparison_plots:plot_room": "_",
    "report.recording_plot:plot_example": "_",
    "report.comparison_files:write_report": "_ _",
    "report.analysis_files:write_analysis": "_ _",
}

CORPUS_OPTIONS = "--speakers --channels --jobs"
MODEL_OPTIONS = (
    "--recognizer --decoder --combiner --plain --features --states --mixtures --frames --lexicon --encoder"
)
OPTIONS = {
    "train": f"{MODEL_OPTIONS} {CORPUS_OPTIONS} -o --output --background --array --direction --seed",
    "recognize": f"{CORPUS_OPTIONS} --decoder --combiner --words --threshold --candidates --array --format "
    "--scheduler",
    "listen": "--device --pause --threshold --wake --words --channels --array --format",
    "record": "-o --output --device --takes --redo --pause --speaker --channels --array --seed",
    "check": f"{CORPUS_OPTIONS} --per-channel --array --format",
    "endpoints": f"{CORPUS_OPTIONS} --per-channel --reference --summary --array --format",
    "enhance": f"{CORPUS_OPTIONS} -o --output --method --direction --array --format",
    "split": "-o --output --prompts --labels --tones --pause --speaker --channels --array --format",
    "simulate": f"{CORPUS_OPTIONS} -o --output --scene --impairment --array --snr --rt60 --seed --scheduler",
    "compare": f"{MODEL_OPTIONS} {CORPUS_OPTIONS} -o --output --words --test --split --protocol --control "
    "--pooled --scene --impairment --sweep --resample --include-audio --array --format --seed --scheduler",
    "demo": "-o --output --format --seed --jobs",
    "analyze durations": f"{CORPUS_OPTIONS} -o --output --table --format --lexicon",
    "analyze vowels": f"{CORPUS_OPTIONS} -o --output --table --format --model --textgrids --tier --reference "
    "--order --ceiling",
    "analyze listeners": "-o --output --table --format --speakers --lexicon",
}
OPTION_VALUES = {
    **{(command, "--format"): "table csv json" for command in OPTIONS if "--format" in OPTIONS[command]},
    ("split", "--tones"): "before after ignore",
    ("compare", "--resample"): "takes speakers",
    ("analyze durations", "--table"): "groups speakers words takes",
    ("analyze vowels", "--table"): "groups speakers distances speaker-distances changes tokens",
    ("analyze listeners", "--table"): "intelligibility errors groups answers",
}
# (golden case, file or "stdout") -> columns. Regenerating the golden files must not drop any of them.
COLUMNS = {
    ("recognize", "stdout"): "path status word best confidence start end candidates",
    ("listen", "stdout"): "path status word best confidence start end",
    ("check", "stdout"): "path status channels rate duration faults",
    ("check-per-channel", "stdout"): "path channel status peak_db snr_db",
    ("endpoints", "stdout"): "path start end start_error_ms end_error_ms",
    ("endpoints-per-channel", "stdout"): "path channel start end fault",
    ("endpoints-summary", "stdout"): "words missed start_10ms start_30ms end_10ms end_usable start_median_ms "
    "end_median_ms",
    ("enhance-mvdr", "stdout"): "path channel delay_ms fault output",
    ("split", "stdout"): "path word start end",
    ("split", "manifest.csv"): "path word speaker session session_start session_end",
    ("record", "manifest.csv"): "path word speaker take",
    ("simulate", "manifest.csv"): "speech_start speech_end scene impairment position faults source",
    ("compare", "summary.csv"): "recognizer decoder combiner wer errors tested low high fold_mean "
    "fold_deviation improvement p_against_best channels_wer best_channel_bound rejected no_speech seen_wer "
    "unseen_wer unseen ms_per_word",
    ("compare", "predictions.csv"): "word best",
    ("analyze-vowels", "tokens.csv"): "path f1 f2 flag located_by",
    ("analyze-listeners", "listeners-errors.csv"): "initial_deletion initial_insertion initial_substitution "
    "medial_deletion medial_insertion medial_substitution final_deletion final_insertion final_substitution "
    "vowel_substitution syllable_count word_deletion unclassified",
}
SHIPPED_NAMES = {
    "scenes": "desk living-room noisy faulty dry demo",
    "arrays": "monitor-line uma-8 respeaker-4 respeaker-xvf3800 respeaker-6",
    "impairments": "typical unsteady consonants stutter combined",
    "vocabularies": "digits radio commands spanish",
    "lexicons": "english spanish",
    "protocols": "hasegawa-table3 saz-tables saz-figure2 uaspeech-155 uaspeech-255",
}
SOURCE_FILES = {
    "array_asr/analysis": "distances durations formants listeners phonology vowel_space vowels",
    "array_asr/combiners": "delay_and_sum vote",
    "array_asr/corpus": "lexicon phones spanish word_lists",
    "array_asr/evaluation": "endpoints paper_tables protocol_splits",
    "array_asr/frontend": "deltas features mfcc plp tones vad",
    "array_asr/hmm": "decoders gaussians search tying",
    "array_asr/recognizers": "feature_svm hybrid phone_hmm superframes triphone_hmm word_hmm word_svm",
    "tools": "bench_accuracy bench_formants bench_hmmlearn bench_listen bench_papers bench_phones "
    "bench_simulation bench_speed bench_split bench_svm",
    "docs/examples": "actions",
}
TOML_FILES = {
    "array.toml": """
        note = "three microphones"
        positions = [[0, 0], [0, 0.05], [0, 0.1, 0]]
        device_channels = 4
        microphones = [2, 3, 4]
    """,
    "room.toml": """
        note = "simulated room"
        room = [3, 3, 2.5]
        rt60 = 0.3
        array = "array.toml"
        array_position = [1, 1, 1]
        array_azimuth = 30
        talkers = [[2, 1, 1]]
        microphones = 2
        snr = 20
        noises = [
            { kind = "point", position = [2, 2, 1], colour = "brown", level = -3 },
            { kind = "talker", position = [1, 2, 1], file = "noise.wav" },
            { kind = "diffuse", colour = "pink" },
            { kind = "sensor", colour = "white" },
        ]
        gain_mismatch = 1
        faults = 1
        fault_kinds = ["dead", "hiss", "hum", "crackle", "clipping", "dropouts"]
        margin = 0.3
    """,
    "measured.toml": """
        responses = ["response.wav"]
        snr = 20
        noises = [{ kind = "point", response = "response.wav" }]
    """,
    "impairment.toml": """
        note = "every key"
        duration_spread = 0.1
        long_word_spread = 0.2
        slowness = 1.2
        tempo_wobble = 0.1
        centralisation = 0.2
        formant_wobble = 0.02
        consonant_reduction = 3
        initial_deletion = 0.1
        deletion = 0.1
        stutter = 0.5
        repetitions = 2
        pause = 0.1
    """,
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return Workspace(tmp_path_factory.mktemp("interface"))


@pytest.fixture(scope="module")
def corpus(workspace):
    return workspace.load_corpus("desk", "train")


def import_name(qualified_name):
    module_name, _, name = qualified_name.partition(":")
    return attrgetter(name)(import_module(f"array_asr.{module_name}".rstrip(".")))


def get_options(command_path):
    command = cli
    for name in command_path.split():
        command = command.get_command(click.Context(command), name)
    return {flag: parameter for parameter in command.params for flag in parameter.opts}


def find_missing_attributes(instance, names):
    missing = []
    for name in names.split():
        try:
            attrgetter(name)(instance)
        except AttributeError:
            missing.append(f"{type(instance).__name__}.{name}")
    return missing


@pytest.mark.parametrize("qualified_name", SIGNATURES)
def test_signature_is_stable(qualified_name):
    positional, _, keywords = SIGNATURES[qualified_name].partition("*")
    target = import_name(qualified_name)
    signature = inspect.signature(target)
    assert set(keywords.split()) <= set(signature.parameters)
    signature.bind_partial(*positional.split(), **dict.fromkeys(keywords.split()))
    for expected, actual in zip(positional.split(), signature.parameters, strict=False):
        assert expected in ("_", actual)


def test_package_exports_errors_and_classes():
    expected = (
        "ArrayRecognizer Corpus Take Recording Result InputError ChoiceError word_features import_hmmlearn"
    )
    assert set(expected.split()) <= set(array_asr.__all__)
    with pytest.raises(array_asr.InputError):
        Recording.load("missing.wav")
    with pytest.raises(array_asr.ChoiceError):
        ArrayRecognizer().set_params(unknown=1)


@pytest.mark.parametrize("parameter", CHOICES)
def test_choice_names_are_accepted(parameter):
    for value in CHOICES[parameter].split():
        assert ArrayRecognizer().set_params(**{parameter: value}).get_params()[parameter] == value


def test_registries_list_the_choice_names():
    assert set(CHOICES["recognizer"].split()) <= set(import_name("recognizers:RECOGNIZERS"))
    assert set(CHOICES["combiner"].split()) <= set(import_name("combiners:COMBINERS"))


@pytest.mark.parametrize("command", OPTIONS)
def test_command_has_options(command):
    assert set(OPTIONS[command].split()) <= set(get_options(command))


@pytest.mark.parametrize(("command", "option"), OPTION_VALUES)
def test_option_has_values(command, option):
    assert set(OPTION_VALUES[command, option].split()) <= set(get_options(command)[option].type.choices)


@pytest.mark.parametrize(("case", "output"), COLUMNS)
def test_golden_output_has_columns(case, output):
    result = load_result(f"command-{case}")
    table = result["stdout"] if output == "stdout" else result["files"][output]
    assert set(COLUMNS[case, output].split()) <= set(table["header"].split())


@pytest.mark.parametrize("kind", SHIPPED_NAMES)
def test_shipped_names_exist(kind):
    assert set(SHIPPED_NAMES[kind].split()) <= {
        path.stem for path in (REPOSITORY / "data_specs" / kind).iterdir()
    }


@pytest.mark.parametrize("directory", SOURCE_FILES)
def test_documented_source_files_exist(directory):
    assert set(SOURCE_FILES[directory].split()) <= {
        path.stem for path in (REPOSITORY / directory).glob("*.py")
    }


def test_extras_exist():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert {"live", "dask", "test", "bench"} <= set(project["optional-dependencies"])


@pytest.mark.parametrize("scene_file", ["room.toml", "measured.toml"])
def test_toml_keys_are_accepted(scene_file, workspace, tmp_path):
    for name, text in TOML_FILES.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    soundfile.write(tmp_path / "noise.wav", 0.1 * np.random.default_rng(0).standard_normal(48_000), 16_000)
    soundfile.write(tmp_path / "response.wav", 0.5 * np.eye(400, 2, -20), 16_000)
    simulator = Simulator(Scene.load(tmp_path / scene_file), tmp_path / "impairment.toml", seed=1)
    rendering = simulator.render(Corpus.load(workspace.get_dry_manifest("train"))[0])
    assert len(rendering.recording.samples) == 2
    assert 0 < rendering.start < rendering.end


@pytest.mark.parametrize("split", ["column", "folds", "folds:2", "speakers", "speakers:2", "groups:A:B"])
def test_compare_accepts_split(split, workspace, tmp_path):
    takes = [take for take in Corpus.load(workspace.get_dry_manifest("all")) if take.word in WORDS[:2]]
    rows = [
        {"path": take.path, "word": take.word, "split": ("train", "test")[index % 2]}
        | dict.fromkeys(("speaker", "group"), "AB"[index // 2 % 2])
        for index, take in enumerate(takes)
    ]
    manifest = write_csv(tmp_path / "manifest.csv", rows)
    options = f"--split {split} --plain --combiner single --format json --jobs 1".split()
    result = CliRunner().invoke(cli, ["compare", str(manifest), "-o", str(tmp_path / "report"), *options])
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["tested"] == (4 if split in ("column", "groups:A:B") else 8)


@pytest.mark.parametrize("sweep", ["snr", "rt60", "microphones", "states", "mixtures", "takes"])
def test_make_conditions_accepts_sweep(sweep):
    assert len(import_name("evaluation.conditions:make_conditions")(["desk"], [], {sweep: [1, 2]})) == 2


def test_returned_objects_have_attributes(workspace, corpus, tmp_path):
    recording = corpus.of_speakers(["ana"])[0].load()
    system = ArrayRecognizer.load(workspace.get_model("word-hmm"))
    simulator = Simulator(replace(Scene.load("desk"), snr=5, microphones=4), seed=1)
    dry_take = Corpus.load(workspace.get_dry_manifest("train"))[0]
    split_session = import_name("sessions.splitting:split_session")
    _, mark = import_name("evaluation.endpoints:match_marks")(
        corpus.takes, workspace.get_manifest("desk", "train")
    )[0]
    expected_attributes = [
        (corpus, "words notes takes"),
        (corpus[0], "path word extra"),
        (recording.select([2, 3]), "samples rate microphones"),
        (system, f"notes_ {ESTIMATOR_PARAMETERS}"),
        (
            system.recognize(recording),
            "status word best confidence start end candidates channels warp_path.frequency",
        ),
        (
            import_name("frontend.scan:scan")(recording),
            "health.faults endpoints.start endpoints.end power span",
        ),
        (next(iter(import_name("frontend.inspection:inspect_takes")([corpus[0]]))), "status faults span"),
        (import_name("beamforming.enhance:enhance")(recording, "mvdr"), "recording reference delays"),
        (
            split_session(workspace.session_path, tmp_path, prompts=WORDS, speaker="ana"),
            "takes notes problem",
        ),
        (simulator, "measured_rt60"),
        (simulator.render(dry_take), "recording start end"),
        (mark, "errors"),
        (import_name("analysis.vowels:analyze_vowels")(corpus), "tables"),
    ]
    missing = [
        name for instance, names in expected_attributes for name in find_missing_attributes(instance, names)
    ]
    assert not missing


def test_listen_accepts_audio_stream_and_standard_input(workspace):
    model_path, recording = workspace.get_model("word-hmm"), Recording.load(workspace.session_path)
    stream = import_name("audio.streams:AudioStream")(
        "stream", recording.rate, (1, 2, 3), [recording.samples]
    )
    results = list(import_name("live.listening:listen")(ArrayRecognizer.load(model_path), stream))
    assert len(results) == len(WORDS)
    command = [sys.executable, "-m", "array_asr", "listen", model_path, "-", "--format", "json"]
    process = subprocess.run(
        command, input=workspace.session_path.read_bytes(), capture_output=True, check=True
    )
    assert [json.loads(line)["best"] for line in process.stdout.splitlines()] == [
        result.best for result in results
    ]


class TemplateRecognizer:
    """Scores each word by its nearest training example. It has only the required protocol members."""

    accepts: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, options):
        self.options, self.words, self.notes, self.templates = options, [], [], {}

    @classmethod
    def defaults(cls, plain):
        return FeatureSettings(), None, 0.0

    def compute_template(self, stream):
        assert not find_missing_attributes(stream, "power span noise framing")
        features = extract_features(stream.power, self.options.features, word=stream.span)
        return features[np.linspace(stream.span.start, stream.span.stop - 1, 10).astype(int)]

    def fit(self, examples):
        for example in examples:
            self.templates.setdefault(example.word, []).append(self.compute_template(example.stream))

    def use(self, decoder, words):
        self.words = list(words or self.templates)

    def score(self, stream):
        template = self.compute_template(stream)
        distances = [
            min(np.linalg.norm(template - other) for other in self.templates[word]) for word in self.words
        ]
        return Scores(-np.array(distances))

    def state(self):
        return self.templates

    def restore(self, state):
        self.templates = state


class TopTwoVote(Vote):
    def prepare(self, scan):
        return sorted(super().prepare(scan), key=attrgetter("quality"))[-2:]


class LowestScoreCombiner:
    """Inverts the ranking, which shows that `decide` determines the result. It has no base class."""

    def prepare(self, scan):
        return Vote().prepare(scan)

    def decide(self, scores, streams):
        return -scores.mean(axis=0)


def test_user_defined_recognizer_and_combiners_run(corpus):
    system = ArrayRecognizer(TemplateRecognizer, combiner=TopTwoVote()).fit(corpus)
    assert system.score(corpus) == 1
    assert len(system.recognize(corpus[0]).channels) == 2
    assert system.set_params(combiner=LowestScoreCombiner()).score(corpus) == 0


def test_evaluation_runs_from_python(workspace, corpus, tmp_path):
    split = import_name("corpus.splits:given")(corpus, workspace.load_corpus("desk", "test"))
    grid = import_name("evaluation.grid:Grid.of")({"templates": ArrayRecognizer(TemplateRecognizer)})
    comparison = import_name("evaluation.runner:run")(
        import_name("evaluation.experiment:Experiment")(split, grid), n_jobs=1
    )
    assert isinstance(comparison.verdict, str)
    assert [row["tested"] for row in import_name("evaluation.tables:summary")(comparison)] == [2 * len(WORDS)]
    example = import_name("evaluation.examples:inspect")(comparison, item=0)
    assert import_name("report.recording_plot:plot_example")(example).axes
    assert (
        import_name("report.comparison_files:write_report")(comparison, tmp_path) == tmp_path / "report.html"
    )


def test_compare_expands_all(workspace, tmp_path):
    manifest = workspace.get_dry_manifest("train")
    options = "--decoder all --plain --combiner single --format json --jobs 1"
    result = CliRunner().invoke(cli, ["compare", str(manifest), "-o", str(tmp_path), *options.split()])
    decoders = {json.loads(line)["decoder"] for line in result.stdout.splitlines()}
    assert set(CHOICES["decoder"].split()) <= decoders
