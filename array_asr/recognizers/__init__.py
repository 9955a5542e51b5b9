"""The registry of recognizers."""

from array_asr.core.registry import load_class
lazy from array_asr.recognizers.protocol import Recognizer

DEFAULT_RECOGNIZER = "ensemble"
DEFAULT_HMM_RECOGNIZER = "word-hmm"
"""The default with HMM options, in comparisons, and without pretrained weights."""
RECOGNIZERS = {
    "word-hmm": "robust_word_hmm.RobustWordHmm",
    "phone-hmm": "phone_hmm.PhoneHmm",
    "triphone-hmm": "triphone_hmm.TriphoneHmm",
    "word-svm": "word_svm.WordSvm",
    "feature-svm": "feature_svm.FeatureSvm",
    "hybrid": "hybrid.Hybrid",
    "hmmlearn": "hmmlearn_hmm.HmmlearnRecognizer",
    "encoder": "template_dtw.TemplateDtw",
    "ensemble": "ensemble.Ensemble",
}
_PLAIN_RECOGNIZERS = {"word-hmm": "word_hmm.WordHmm"}


def get_recognizer_class(name: str, plain: bool = False) -> type[Recognizer]:
    """Import a registered recognizer.

    Parameters
    ----------
    name : str
        A key of `RECOGNIZERS`.
    plain : bool
        Select the papers' variant, if that is a separate class.

    Returns
    -------
    type
    """
    return load_class(name, "recognizer", RECOGNIZERS | _PLAIN_RECOGNIZERS if plain else RECOGNIZERS)
