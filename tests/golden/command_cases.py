"""Golden cases for the command line: exit status, standard output and written files, without message text."""

import csv
import io
import json
import re
from contextlib import chdir
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile
from click.testing import CliRunner

from array_asr.cli.main import cli
from array_asr.live.enrolment import Enrolment
from tests.golden.workspace import WORDS, write_csv

# Timings, versions and message text.
MASKED_KEYS = {"ms_per_word", "versions", "answer", "notes", "note", "skipped"}
LISTENER_ANSWERS = (
    "sport/port on/coin for/bore window/widow six/sick and/end cough/coffee go/ two/too up/zzxq"
)

# `{name}` is a key of `INPUT_FACTORIES`; `{output}` is a path that does not exist yet.
COMMANDS = {
    "train": "train {train} -o {output}/a.model --speakers ana --channels 1-4 --seed 2 "
    "--recognizer word-hmm --background {session}",
    "train-plain": "train {train} -o {output}/a.model --plain --decoder mate --combiner vote --states 6",
    "train-usage-error": "train {train} -o {output}/a.model --recognizer word-svm --decoder mate",
    "recognize": "recognize {model} {noisy} --candidates 3 --format csv",
    "recognize-overrides": "recognize {model} {faulty} --decoder vtln --combiner fusion --threshold 0.9 "
    "--channels 2-6 --words {words} --format json",
    "recognize-table": "recognize {model} {take}",
    "recognize-missing-file": "recognize {model} {take} missing.wav --format csv",
    "listen": "listen {model} {session} --format csv",
    "listen-wake": "listen {model} {session} --wake five --threshold 0 --pause 0.6 --format json",
    "check": "check {faulty} --format csv",
    "check-per-channel": "check {take} --per-channel --format json",
    "endpoints": "endpoints {noisy} --reference {noisy} --format csv",
    "endpoints-per-channel": "endpoints {take} --per-channel --format csv",
    "endpoints-summary": "endpoints {faulty} --reference {faulty} --per-channel --summary --format csv",
    "enhance-delay-and-sum": "enhance {take} -o {output} --method delay-and-sum --format csv",
    "enhance-mvdr": "enhance {take} -o {output} --method mvdr --format csv",
    "enhance-wpe-mvdr": "enhance {take} -o {output} --method wpe-mvdr --format csv",
    "enhance-steered": "enhance {take} -o {output}/a.wav --method delay-and-sum --array monitor-line "
    "--direction 60 --format csv",
    "split": "split {session} -o {output} --prompts {prompts} --speaker ana --format csv",
    "split-count-mismatch": "split {session} -o {output} --prompts {words} --pause 0.6 --format csv",
    "simulate": "simulate {dry} -o {output} --scene faulty --snr 8 --rt60 0.2 --seed 3",
    "simulate-impairment": "simulate {dry} -o {output} --scene dry --impairment combined",
    "compare": "compare {train} --test {noisy} -o {output} --combiner single,vote,mvdr --format csv",
    "compare-sweep": "compare {dry} -o {output} --split folds:2 --scene dry --sweep snr=0,20 --plain "
    "--recognizer word-hmm,word-svm --combiner single --format csv",
    "analyze-durations": "analyze durations {groups} -o {output} --format csv",
    "analyze-vowels": "analyze vowels {groups} -o {output} --format csv",
    "analyze-vowels-aligned": "analyze vowels {train} --model {phone_model} -o {output} "
    "--table tokens --format csv",
    "analyze-listeners": "analyze listeners {answers} -o {output} --format csv",
}
SERIAL_COMMANDS = ("listen", "split", "analyze listeners")


def write_word_list(name, words, workspace):
    path = workspace.directory / name
    path.write_text("\n".join(words) + "\n", encoding="utf-8")
    return path


def write_group_manifest(workspace):
    """Write a manifest with two speakers in two groups: dry takes and takes in the desk scene."""
    dry_directory = workspace.get_dry_manifest("all").parent
    rows = [
        {"path": dry_directory / f"{word}_{number}.flac", "word": word, "speaker": "ana", "group": "control"}
        for word in WORDS[:3]
        for number in (1, 2, 3, 4)
    ]
    rows += [
        {"path": take.path, "word": take.word, "speaker": "ben", "group": "room"}
        for subset in ("train", "test")
        for take in workspace.load_corpus("desk", subset)
        if take.word in WORDS[:3]
    ]
    return write_csv(workspace.directory / "groups.csv", rows)


def write_listener_answers(workspace):
    rows = [
        {"speaker": f"S{index % 2}", "listener": f"L{index % 3}", "word": word, "heard": heard}
        for index, (word, heard) in enumerate(pair.split("/") for pair in LISTENER_ANSWERS.split())
    ]
    return write_csv(workspace.directory / "answers.csv", rows)


INPUT_FACTORIES = {
    "dry": lambda workspace: workspace.get_dry_manifest("train"),
    "train": lambda workspace: workspace.get_manifest("desk", "train"),
    "noisy": lambda workspace: workspace.get_manifest("noisy", "test"),
    "faulty": lambda workspace: workspace.get_manifest("faulty", "test"),
    "take": lambda workspace: workspace.load_corpus("faulty", "test")[0].path,
    "session": lambda workspace: workspace.session_path,
    "model": lambda workspace: workspace.get_model("word-hmm"),
    "phone_model": lambda workspace: workspace.get_model("phone-hmm"),
    "prompts": partial(write_word_list, "prompts.txt", WORDS),
    "words": partial(write_word_list, "words.txt", WORDS[:3]),
    "groups": write_group_manifest,
    "answers": write_listener_answers,
}


def parse_cell(text):
    """Return a number as a float, and a list of words and decimals as a list, so that tolerances apply."""
    if re.fullmatch(r"-?\d+(\.\d+)?(e[-+]?\d+)?", text):
        return json.loads(text) if text == "0" or not re.match(r"-?0\d", text) else text
    parts = re.split(r"(?<!\S)(-?\d+\.\d+)(?![^\s;])", text)
    return text if len(parts) == 1 else [float(part) if i % 2 else part for i, part in enumerate(parts)]


def mask_values(value):
    if isinstance(value, dict):
        return {key: "<masked>" if key in MASKED_KEYS else mask_values(item) for key, item in value.items()}
    return list(map(mask_values, value)) if isinstance(value, list) else value


def transpose_rows(rows):
    columns = list(rows[0]) if rows else []
    return mask_values(
        {"header": " ".join(columns)} | {name: [row[name] for row in rows] for name in columns}
    )


def parse_csv(text):
    rows = csv.DictReader(io.StringIO(text))
    return transpose_rows([{name: parse_cell(cell) for name, cell in row.items()} for row in rows])


def parse_text(text):
    return parse_cell(" ".join(text.split()))


def parse_stdout(text, arguments):
    if "csv" in arguments:
        return parse_csv(text)
    if "json" in arguments:
        return transpose_rows([json.loads(line) for line in text.splitlines()])
    return list(map(parse_text, text.splitlines()))


def summarize_audio(path):
    samples, sample_rate = soundfile.read(path, always_2d=True)
    energy = np.square(samples)
    return {
        "format": f"{soundfile.info(path).subtype} {sample_rate} Hz {samples.shape}",
        "rms_percent": 100 * np.sqrt(energy.mean()),
        "peak": np.abs(samples).max(),
        "energy_centroid": np.average(np.arange(len(samples)) / sample_rate, weights=energy.sum(axis=1)),
    }


def summarize_file(path):
    if path.suffix == ".wav":
        return summarize_audio(path)
    if path.suffix == ".csv":
        return parse_csv(path.read_text(encoding="utf-8-sig"))
    if path.suffix in (".TextGrid", ".txt"):
        return parse_text(path.read_text(encoding="utf-8"))
    if path.name == ".split.json":
        return sorted(json.loads(path.read_text(encoding="utf-8")))
    if path.name == "run.json":
        # `split` is a description in prose; `splits` lists the folds.
        return mask_values(json.loads(path.read_text(encoding="utf-8"))) | {"split": "<masked>"}
    return "<present>" if path.stat().st_size else "<empty>"


def summarize_directory(directory):
    paths = sorted(path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): summarize_file(path) for path in paths}


def run_command(name, template, workspace):
    output_directory = workspace.directory / f"output-{name}"
    paths = {key: factory(workspace) for key, factory in INPUT_FACTORIES.items() if f"{{{key}}}" in template}
    paths["output"] = output_directory
    relative_paths = {key: path.relative_to(workspace.directory) for key, path in paths.items()}
    arguments = template.format_map(relative_paths).split()
    if not template.startswith(SERIAL_COMMANDS):
        arguments += ["--jobs", "1"]
    with chdir(workspace.directory):
        result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    for model_path in output_directory.glob("*.model"):
        workspace.record_model_hash(f"command-{name}", model_path)
    return {
        "exit_status": result.exit_code,
        "stdout": parse_stdout(result.stdout, arguments),
        "files": summarize_directory(output_directory),
    }


def record_from_file(workspace):
    """Run the enrolment behind `record` on a file, interrupt it after two takes, and resume it."""
    output_directory = Path(workspace.directory, "output-record")
    prompt_words = []
    for prompt_limit in (3, None):
        enrolment = Enrolment(WORDS[:2], output_directory, takes=2, speaker="ana")
        prompts = enrolment.run(workspace.session_path)
        prompt_words.append([prompt.word for prompt in islice(prompts, prompt_limit)])
        prompts.close()
    return {"prompts": prompt_words, "files": summarize_directory(output_directory)}


CASES = {f"command-{name}": partial(run_command, name, template) for name, template in COMMANDS.items()}
CASES["command-record"] = record_from_file
