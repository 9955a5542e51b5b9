"""Regenerate the demo's speech with Piper's synthetic voice en_US-ljspeech-medium.

    pip install piper-tts huggingface_hub scipy soundfile
    python tools/make_demo_speech.py data_specs/demo

Piper is needed only here, so use a separate environment. Its synthesis is not seeded,
so each run gives different takes.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import soundfile
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig
from scipy.signal import resample_poly

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
VOCABULARIES = [
    Path(__file__).parents[1] / f"data_specs/vocabularies/{name}.txt" for name in ("commands", "digits")
]
SAMPLE_RATE = 16_000
# Each take of a word has a different intonation, duration and vocal tract length, permuted per word.
PUNCTUATION_MARKS = (".", ".", "!", "?", ",")
LENGTH_SCALES = (0.9, 1.0, 1.1, 1.2, 1.35)
RESAMPLING_PERCENTAGES = (96, 98, 100, 102, 104)
ATTEMPT_COUNT = 3


def trim_silence(samples: np.ndarray) -> np.ndarray:
    """Remove leading and trailing silence, keeping a margin of 10 ms."""
    envelope = np.convolve(samples**2, np.hanning(160), "same")
    active = np.flatnonzero(envelope > 3e-5 * envelope.max())
    return samples[max(0, active[0] - 160) : active[-1] + 160]


def synthesize_word(
    voice: PiperVoice, text: str, length_scale: float, resampling_percentage: int
) -> np.ndarray:
    """Return the attempt of median length, because Piper sometimes truncates or extends a single word."""
    settings = SynthesisConfig(length_scale=length_scale, noise_scale=0.667, noise_w_scale=0.6)
    attempts = []
    for _ in range(ATTEMPT_COUNT):
        samples = np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text, settings)])
        attempts.append(
            trim_silence(
                resample_poly(samples, SAMPLE_RATE * resampling_percentage, voice.config.sample_rate * 100)
            )
        )
    return sorted(attempts, key=len)[ATTEMPT_COUNT // 2]


def main() -> None:
    """Write five takes of each word, and their manifest."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("output_directory", type=Path)
    output_directory = parser.parse_args().output_directory
    output_directory.mkdir(parents=True, exist_ok=True)
    voice = PiperVoice.load(
        *(hf_hub_download("rhasspy/piper-voices", VOICE + suffix) for suffix in ("", ".json"))
    )
    rng = np.random.default_rng(0)
    rows = [("path", "word", "speaker", "take")]
    for word in (word for path in VOCABULARIES for word in path.read_text().split()):
        factors = map(np.array, (PUNCTUATION_MARKS, LENGTH_SCALES, RESAMPLING_PERCENTAGES))
        variants = zip(*(rng.permutation(values) for values in factors), strict=True)
        for take, (punctuation, length_scale, resampling_percentage) in enumerate(variants, 1):
            samples = synthesize_word(
                voice, word.capitalize() + punctuation, float(length_scale), int(resampling_percentage)
            )
            name = f"{word}_{take}.flac"
            soundfile.write(
                output_directory / name,
                0.25 * samples / np.abs(samples).max(),
                SAMPLE_RATE,
                compression_level=1,
            )
            rows.append((name, word, "synthetic", str(take)))
    with (output_directory / "manifest.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


if __name__ == "__main__":
    main()
