"""Isolated-word recognition from a microphone array.

Audio has the shape (channels, samples), spectra (channels, frames, bins) and features (..., frames, dims).
"""

# The imports are lazy so that `array-asr --help` does not load numpy.
from array_asr.core.errors import ChoiceError, InputError
from array_asr.core.version import __version__
lazy from array_asr.audio.recording import Recording
lazy from array_asr.corpus.corpus import Corpus
lazy from array_asr.corpus.take import Take
lazy from array_asr.pipeline.estimator import ArrayRecognizer
lazy from array_asr.pipeline.hmmlearn_import import import_hmmlearn, word_features
lazy from array_asr.pipeline.result import Result

__all__ = [
    "ArrayRecognizer",
    "ChoiceError",
    "Corpus",
    "InputError",
    "Recording",
    "Result",
    "Take",
    "__version__",
    "import_hmmlearn",
    "word_features",
]
