"""Parallel compilation of the kernels that a comparison uses.

Trials call the kernels in the same order, so after an installation every worker would compile all of them.
Here each worker starts at a different stage of the pipeline, and the others read its kernels from the cache.
"""

import operator
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from array_asr.combiners import COMBINERS, create_combiner
from array_asr.core.types import Array, Seconds
from array_asr.parallel import count_workers, map_in_order

# The caller starts the workers before it imports these.
lazy from array_asr.audio.recording import Recording
lazy from array_asr.beamforming.enhance import enhance
lazy from array_asr.frontend.scan import scan
lazy from array_asr.frontend.spectra import WORKING_SAMPLE_RATE
lazy from array_asr.frontend.stream import create_probe_stream
lazy from array_asr.pipeline.estimator import ArrayRecognizer
lazy from array_asr.pipeline.preprocessing import PreparedUtterance
lazy from array_asr.recognizers import DEFAULT_HMM_RECOGNIZER

_SECONDS_PER_STAGE: Seconds = 5.0
_CHANNEL_COUNT, _WORD_COUNT, _TAKES_PER_WORD = 3, 6, 2


@contextmanager
def warm_up_workers(n_jobs: int | None) -> Iterator[None]:
    """Compile the kernels on the workers, ahead of the tasks that the `with` block submits.

    Parameters
    ----------
    n_jobs : int or None
        The number of workers, as in joblib. With one, nothing is compiled.
    """
    stages = STAGES if count_workers(n_jobs) > 1 else ()
    with ThreadPoolExecutor(1) as executor:
        calls = map_in_order(operator.call, stages, n_jobs=n_jobs, seconds_per_item=_SECONDS_PER_STAGE)
        executor.submit(lambda: list(calls))  # the trials run the same code, and report its errors
        yield


def _run_recognizer() -> None:
    """Train and test word HMMs on synthetic streams, which need no kernel of the front end."""
    estimator, rng = ArrayRecognizer(DEFAULT_HMM_RECOGNIZER), np.random.default_rng(0)
    probe = create_probe_stream(estimator.config.preprocessing.framing)
    utterances = []
    for index in range(_WORD_COUNT * _TAKES_PER_WORD):
        stream = replace(
            probe, power=probe.power * rng.exponential(size=probe.power.shape).astype(np.float32)
        )
        utterance = PreparedUtterance(str(index), WORKING_SAMPLE_RATE, 0.0, 1, [stream], 0.0, 0.3, 0.0, ())
        utterances.append((str(index % _WORD_COUNT), utterance))
    estimator.fit_prepared(utterances).recognize_prepared(utterance)


def _run_plain_front_end() -> None:
    """Run the front end without its repairs, and then the combiners."""
    _run_front_end(_generate_probe_signal(), COMBINERS, plain=True)


def _run_repairs() -> None:
    """Run the front end on overloaded channels, and then the combiners in the opposite order."""
    samples = _generate_probe_signal()
    samples[0] = (2.5 * samples[0] + 1) % 2 - 1
    samples[1] = np.clip(5 * samples[1], -1, 1)
    _run_front_end(samples, reversed(COMBINERS), plain=False)


def _run_enhancement() -> None:
    """Run `enhance`, which gives the signals that are scored and the report's audio."""
    enhance(Recording(_generate_probe_signal(), WORKING_SAMPLE_RATE))


def _run_front_end(samples: Array, combiner_names: Iterable[str], *, plain: bool) -> None:
    """Scan (channels, samples) at the working sample rate, and run the named combiners."""
    scan_result = scan(Recording(samples, WORKING_SAMPLE_RATE), plain=plain)
    for name in combiner_names:
        create_combiner(name).prepare(scan_result)


def _generate_probe_signal() -> Array:
    """Return one second of (channels, samples): a harmonic burst in weak noise."""
    times = np.arange(WORKING_SAMPLE_RATE) / WORKING_SAMPLE_RATE
    harmonics = np.sin(2 * np.pi * np.outer(times, 150 * np.arange(1, 9))).mean(axis=1)
    noise = np.random.default_rng(0).normal(0, 1e-3, (_CHANNEL_COUNT, len(times)))
    return (0.6 * harmonics * np.exp(-((12 * (times - 0.5)) ** 2)) + noise).astype(np.float32)


STAGES = (_run_recognizer, _run_plain_front_end, _run_repairs, _run_enhancement)
"""Each starts with kernels that the ones before it reach last, or never."""
