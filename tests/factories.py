"""Synthetic words and array recordings for tests: a harmonic source with time-varying formants."""

from pathlib import Path

import numpy as np
import soundfile
from scipy.signal import butter, sosfilt

from array_asr import Recording

SAMPLE_RATE = 16_000
VOWEL_FORMANTS = {
    "a": (750, 1250, 2600),
    "e": (480, 1900, 2550),
    "i": (290, 2300, 3000),
    "o": (500, 850, 2500),
    "u": (310, 750, 2250),
}
WORDS = ("aia", "sou", "ies", "uae", "oi")
STORED_MODEL_WORDS = ("aia", "sou", "ies")


def synthesize_word(word, rng, *, tempo=1.0, warp=1.0):
    """Synthesize a word of a, e, i, o, u and s. A letter lasts 150 ms * `tempo`; `warp` scales formants."""
    letter_length = int(0.15 * SAMPLE_RATE * tempo * rng.uniform(0.9, 1.1))
    time = np.arange(letter_length * len(word))
    centres = (np.arange(len(word)) + 0.5) * letter_length
    targets = np.array([VOWEL_FORMANTS.get(letter, VOWEL_FORMANTS["e"]) for letter in word], float)
    targets *= warp * rng.uniform(0.98, 1.02, targets.shape)
    pitch = rng.uniform(105, 125) * np.linspace(1.05, 0.95, len(time))
    harmonics = np.arange(1, 45)[:, None]
    control_times = time[::40]
    gains = sum(
        weight / (1 + ((harmonics * pitch[::40] - np.interp(control_times, centres, track)) / 90) ** 2)
        for weight, track in zip((1, 0.6, 0.3), targets.T, strict=True)
    )
    phase = (harmonics * 2 * np.pi * np.cumsum(pitch) / SAMPLE_RATE).astype(np.float32)
    voice = (np.repeat(gains, 40, axis=1)[:, : len(time)] * np.sin(phase)).sum(axis=0)
    frication = sosfilt(butter(4, 3500, "high", fs=SAMPLE_RATE, output="sos"), rng.standard_normal(len(time)))
    fricative_mask = np.repeat([letter == "s" for letter in word], letter_length)
    voiceless = np.convolve(fricative_mask, np.ones(160) / 160, "same")
    signal = (1 - voiceless) * voice / voice.std() + 0.3 * voiceless * frication / frication.std()
    return 0.1 * signal * np.minimum(1, np.minimum(time + 1, time[::-1] + 1) / 80)


def simulate_recording(signal, rng, *, channels=7, snr=25.0, lead=0.4, tail=0.4):
    """Pad by `lead` and `tail` seconds, delay one sample per microphone, and add white noise at `snr` dB."""
    padded = np.pad(signal, (int(lead * SAMPLE_RATE), int(tail * SAMPLE_RATE)))
    samples = np.stack([np.roll(padded, delay) for delay in range(channels)])
    return Recording(
        samples + signal.std() * 10 ** (-snr / 20) * rng.standard_normal(samples.shape), SAMPLE_RATE
    )


def make_training_set(rng, words=WORDS, *, takes_per_word=2, **recording_params):
    """Return recordings and their labels, as the arguments of `fit`."""
    labels = [word for word in words for _ in range(takes_per_word)]
    signals = (synthesize_word(word, rng) for word in labels)
    return [simulate_recording(signal, rng, **recording_params) for signal in signals], labels


def write_corpus(
    directory,
    *,
    words=WORDS,
    takes_per_word=2,
    speakers=("ana",),
    channels=7,
    seed=0,
    manifest_name="all.csv",
):
    """Write recordings and their manifest, and return the manifest's path."""
    rng, directory = np.random.default_rng(seed), Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    lines = ["path,word,speaker,take"]
    for speaker in speakers:
        for word in words:
            for take in range(1, takes_per_word + 1):
                filename = f"{Path(manifest_name).stem}_{speaker}_{word}_{take}.wav"
                recording = simulate_recording(synthesize_word(word, rng), rng, channels=channels)
                soundfile.write(directory / filename, recording.samples.T, SAMPLE_RATE)
                lines.append(f"{filename},{word},{speaker},{take}")
    (directory / manifest_name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return directory / manifest_name
