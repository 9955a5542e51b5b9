"""Construction of an estimator from a user's trained hmmlearn models."""

from collections.abc import Iterable, Mapping
from typing import Any

from array_asr.core.errors import ChoiceError, InputError
from array_asr.core.types import Array, Seconds
from array_asr.corpus.take import Take
from array_asr.frontend.feature_mapping import FeatureFunction, fit_feature_mapping
from array_asr.frontend.features import FeatureSettings
from array_asr.hmm.hmmlearn_models import WordModel
from array_asr.pipeline.estimator import ArrayRecognizer
from array_asr.pipeline.preprocessing import Source
from array_asr.pipeline.trained_model import TrainedModel
from array_asr.recognizers.hmmlearn_hmm import DEFAULT_MARGIN, HmmlearnRecognizer

_ASSUMED_WORD_DURATION: Seconds = 2.0
_MAX_EXAMPLE_COUNT = 100


def import_hmmlearn(
    models: Mapping[str, Any],
    features: str | FeatureSettings | FeatureFunction,
    examples: Iterable[Source] = (),
    *,
    margin: Seconds = DEFAULT_MARGIN,
    must_finish: bool = False,
    combiner: str = "vote",
    **params: Any,
) -> ArrayRecognizer:
    """Build a fitted estimator from one hmmlearn model per word.

    Parameters
    ----------
    models : mapping of str to GaussianHMM or GMMHMM
        Fitted models with diagonal covariances.
    features : str, FeatureSettings or callable
        The features of the training data: the settings passed to `word_features`, or a function of
        (signal, rate), which is approximated by a linear mapping fitted on `examples`.
    examples : iterable of Recording or Take
        Recordings like the training data. Required if `features` is a function.
    margin : float
        The duration decoded on each side of the word, from 0 to 0.3 s.
    must_finish : bool
        Require a path to end in the last state, so that the prefix of a word does not match the word.
    combiner : str
    **params
        Other parameters of `ArrayRecognizer`.

    Returns
    -------
    ArrayRecognizer
    """
    if not isinstance(models, Mapping) or not models:
        raise ChoiceError("models must be a non-empty dict from each word to its hmmlearn model")
    if not 0 <= margin <= 0.3:
        raise ChoiceError(f"margin must be from 0 to 0.3 s, got {margin}")
    word_models = {str(word): WordModel.from_hmmlearn(model, word) for word, model in models.items()}
    projection, notes = None, []
    if callable(features):
        if not (sources := list(examples)):
            raise ChoiceError(
                "a feature function requires examples: some of the recordings that it was used on"
            )
        subset = sources[:: -(-len(sources) // _MAX_EXAMPLE_COUNT)]
        mapping = fit_feature_mapping(
            features, [item.load() if isinstance(item, Take) else item for item in subset]
        )
        features, projection = mapping.settings, mapping.projection
        notes.append(
            f"the feature mapping explains {mapping.explained_variance:.1%} of the features' variance"
        )
    # Imported models have no training takes against which to verify a word.
    params["threshold"] = params.get("threshold") or 0.0
    estimator = ArrayRecognizer("hmmlearn", combiner=combiner, features=features, **params)
    options = estimator.config.options
    expected = options.features.dimension_count if projection is None else projection.shape[1]
    for word, model in word_models.items():
        if model.means.shape[2] != expected:
            raise InputError(
                f"{word}: its model has {model.means.shape[2]} dimensions, the features {expected}"
            )
    recognizer = HmmlearnRecognizer(options)
    recognizer.projection, recognizer.margin, recognizer.must_finish = projection, margin, must_finish
    recognizer.set_word_models(word_models)
    recognizer.use(options.decoder, estimator.config.words)
    durations = dict.fromkeys(word_models, _ASSUMED_WORD_DURATION)
    trained = TrainedModel(recognizer, options.features, durations, notes=notes)
    return ArrayRecognizer.from_trained_model(estimator.get_params(), trained)


def word_features(
    source: Source, features: str | FeatureSettings = "mfcc", *, margin: Seconds = DEFAULT_MARGIN
) -> list[Array]:
    """Compute the features that a model imported with the same settings receives.

    Parameters
    ----------
    source : Recording or Take
    features : str or FeatureSettings
    margin : float
        The duration included on each side of the word, in seconds.

    Returns
    -------
    list of ndarray of shape (frames, dims)
        One for each usable channel.
    """
    estimator = ArrayRecognizer("hmmlearn", combiner="vote", features=features)
    recognizer = HmmlearnRecognizer(estimator.config.options)
    recognizer.margin = margin
    streams = estimator.prepare_utterance(source).streams
    return [recognizer.extract_model_features(stream)[:, 0].astype(float) for stream in streams]
