"""The estimator: a recognizer, a decoder and a combiner behind scikit-learn's interface."""

import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
lazy from scipy.special import softmax
lazy from sklearn.utils import ClassifierTags, Tags, TargetTags

from array_asr.audio.geometry import MicrophoneArray
from array_asr.audio.recording import Recording
from array_asr.combiners.protocol import Combiner
from array_asr.core.errors import ChoiceError, InputError, NotTrainedError, convert_memory_error
from array_asr.core.messages import escape_control_characters
from array_asr.core.types import Array, ProgressCallback, Seconds
from array_asr.corpus.lexicon import Lexicon
from array_asr.corpus.take import Take
from array_asr.encoders.checkpoint import EncoderSource
from array_asr.frontend.features import FeatureSettings
from array_asr.hmm.decoders import Decoder
from array_asr.io.relative_names import RelativeNames, strip_stored_directories
from array_asr.parallel import map_in_order
from array_asr.pipeline.config import (
    PipelineConfig,
    PreprocessingConfig,
    get_component_name,
    resolve_config,
    select_recognizer,
)
from array_asr.pipeline.decision import recognize_utterance
from array_asr.pipeline.preprocessing import PreparedUtterance, Source, prepare_utterance
from array_asr.pipeline.result import Result
from array_asr.pipeline.serialization import load_model, save_model
from array_asr.pipeline.take_selection import TakeSelection, select_takes
from array_asr.pipeline.trained_model import TrainedModel
from array_asr.pipeline.training import train_model
from array_asr.recognizers.protocol import Recognizer

_TRAINING_PARAMS = (
    "recognizer",
    "plain",
    "features",
    "states",
    "mixtures",
    "frames",
    "lexicon",
    "seed",
    "encoder",
)
_SECONDS_PER_RECOGNITION: Seconds = 0.015
# The percentage of the progress bar at the end of two stages. The HMM is trained after the encoder's stage.
_PREPROCESSING_PERCENT, _ENCODER_PERCENT = 25, 85


@dataclass(eq=False)
class ArrayRecognizer:
    """An isolated-word classifier for array recordings, with scikit-learn's interface.

    The constructor only stores the parameters, and `fit` validates them. None selects the default.
    Assigning a parameter is equivalent to `set_params`.

    Parameters
    ----------
    recognizer : str, Recognizer class or Recognizer, optional
        A key of `RECOGNIZERS`, or a user's implementation. The default is "ensemble". It is "word-hmm" if
        `decoder`, `plain`, `features`, `states` or `mixtures` is set at `fit`, or, with a warning, if the
        default encoder is unavailable.
    decoder : str or Decoder, optional
        The set of warps that an HMM recognizer searches.
    combiner : str or Combiner, optional
        A key of `COMBINERS`, or a user's implementation.
    plain : bool
        Disable every method that the two papers do not use.
    features : str or FeatureSettings, optional
        For example "plp" or "mfcc:bands=40".
    states, mixtures : int, optional
        The number of HMM states per word, and of Gaussians per state.
    frames : int, optional
        The length of word-svm's input.
    lexicon : str, path-like or Lexicon, optional
        The pronunciations for phone models and feature-svm.
    words : sequence of str, optional
        The active vocabulary, if it differs from the trained one.
    channels : sequence of int, optional
        The microphones to use, counted from 1.
    array : str, path-like or MicrophoneArray, optional
        The array geometry.
    direction : float, optional
        The steering azimuth of delay-and-sum, in degrees.
    threshold : float, optional
        The minimum confidence of an accepted word, from 0 to 1.
    n_jobs : int, optional
        The number of workers, as in joblib.
    seed : int
        The random seed of training.
    encoder : str or path-like, optional
        The Whisper checkpoint of "ensemble" and "encoder": a name on the Hugging Face hub, or a directory.
    any_speaker : bool
        Accept every voice. By default a model that was trained on one speaker rejects other voices.
    """

    recognizer: str | type[Recognizer] | Recognizer | None = None
    decoder: str | Decoder | None = None
    combiner: str | Combiner | None = None
    plain: bool = False
    features: str | FeatureSettings | None = None
    states: int | None = None
    mixtures: int | None = None
    frames: int | None = None
    lexicon: str | os.PathLike[str] | Lexicon | None = None
    words: Sequence[str] | None = None
    channels: Sequence[int] | None = None
    array: str | os.PathLike[str] | MicrophoneArray | None = None
    direction: float | None = None
    threshold: float | None = None
    n_jobs: int | None = None
    seed: int = 0
    encoder: EncoderSource | None = None
    any_speaker: bool = False

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dataclass_fields__ and name in vars(self):
            self.set_params(**{name: value})
        else:
            super().__setattr__(name, value)

    def __sklearn_tags__(self) -> Any:
        return Tags("classifier", TargetTags(required=False), classifier_tags=ClassifierTags())

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    @classmethod
    def from_trained_model(cls, params: Mapping[str, Any], model: TrainedModel) -> Self:
        """Construct a fitted estimator.

        Parameters
        ----------
        params : mapping
            The constructor's parameters.
        model : TrainedModel
            A model that is consistent with `params`.

        Returns
        -------
        ArrayRecognizer
        """
        estimator = cls(**params)
        estimator._model = model
        return estimator

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's parameters by name. `deep` is ignored."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change parameters.

        A fitted estimator validates them first, and stays fitted unless one of them affects training.

        Parameters
        ----------
        **params
            Any of the constructor's parameters.

        Returns
        -------
        self
        """
        current = self.get_params()
        if unknown := params.keys() - current.keys():
            raise ChoiceError(f"unknown parameter {', '.join(sorted(unknown))}")
        if self.__sklearn_is_fitted__():
            if any(params.get(name, current[name]) != current[name] for name in _TRAINING_PARAMS):
                resolve_config(current | params)
                del self._model
            else:
                config = resolve_config(current | params | {"recognizer": self._select_recognizer()})
                if params.keys() & {"decoder", "words"}:
                    self._model.recognizer.use(config.options.decoder, config.words)
        vars(self).update(params)
        vars(self).pop("_config", None)
        return self

    @cached_property
    def _config(self) -> PipelineConfig:
        params = self.get_params()
        if self.__sklearn_is_fitted__():
            params["recognizer"] = self._select_recognizer()
        return resolve_config(params)

    def _select_recognizer(self) -> str | type[Recognizer] | Recognizer:
        """Return the recognizer that was trained, or else the one that the parameters select."""
        trained_default = self._model.default_recognizer if self.__sklearn_is_fitted__() else None
        return trained_default or select_recognizer(self.get_params())

    @property
    def config(self) -> PipelineConfig:
        """The validated parameters. Reading it raises ChoiceError if they are invalid."""
        return self._config

    @property
    def recognizer_name(self) -> str:
        """The registered name or the class name of the recognizer; after `fit`, of the trained one."""
        return get_component_name(self._select_recognizer())

    @property
    def decoder_name(self) -> str:
        """The name of the decoder; empty for a recognizer without one."""
        return decoder.name if (decoder := self.config.options.decoder) else ""

    @property
    def combiner_name(self) -> str:
        """The registered name or the class name of the combiner."""
        return get_component_name(self.combiner or "auto")

    @property
    def model_(self) -> TrainedModel:
        """The result of training."""
        if not self.__sklearn_is_fitted__():
            raise NotTrainedError("the estimator is not trained: call fit() or ArrayRecognizer.load() first")
        return self._model

    @property
    def notes_(self) -> list[str]:
        """Diagnostics from training."""
        return self.model_.notes

    @property
    def words_(self) -> list[str]:
        """The active vocabulary."""
        return list(self.model_.recognizer.words)

    @property
    def classes_(self) -> Array:
        """The sorted labels of the active vocabulary, in the type that `fit` received."""
        labels = {str(label): label for label in self.model_.labels}
        return np.unique([labels.get(word, word) for word in self.words_])

    def fit(
        self,
        takes: Iterable[Source],
        words: Sequence[Any] | None = None,
        *,
        background: Iterable[Recording] = (),
        progress: ProgressCallback | None = None,
    ) -> Self:
        """Train on the takes of all speakers together.

        An unusable take is skipped with a warning, and listed in `model_.skipped`. Unless `words` is given,
        the takes of `listen --save` are selected by age, review and cross-validation (docs/learning.md).

        Parameters
        ----------
        takes : Corpus, or iterable of Recording or Take
        words : sequence, optional
            The label of each take. The default is each `Take.word`.
        background : iterable of Recording
            Audio without commands, whose sounds the model is trained to reject.
        progress : callable, optional
            Receives the estimated percentage of the work that is complete, and 100.

        Returns
        -------
        self
        """
        prepare, sources = partial(_prepare_or_report, config=self.config.preprocessing), list(takes)
        selection = select_takes(sources) if words is None else TakeSelection(sources, {}, [])
        sources, labels = selection.sources, _get_labels(selection.sources, words)
        errors: list[str] = []

        def report_progress(start: int, stop: int, completed_count: int, total_count: int) -> None:
            if progress:
                progress(start + (stop - start) * completed_count // total_count, 100)

        def iter_utterances() -> Iterator[tuple[str, PreparedUtterance]]:
            outcomes = map_in_order(prepare, sources, n_jobs=self.n_jobs)
            for count, (label, outcome) in enumerate(zip(labels, outcomes, strict=True), 1):
                if isinstance(outcome, PreparedUtterance):
                    yield str(label), outcome
                else:
                    errors.append(outcome)
                report_progress(0, _PREPROCESSING_PERCENT, count, len(sources))
            if len(errors) == len(sources):
                raise InputError("\n".join(["no take could be used", *errors[:5]]))

        fit_progress = partial(report_progress, _PREPROCESSING_PERCENT, _ENCODER_PERCENT)
        self._model = model = train_model(
            iter_utterances(),
            background,
            self.get_params(),
            fit_progress,
            selection.speakers,
            selection.is_reviewed_by_name,
        )
        vars(self).pop("_config", None)  # it depends on the trained recognizer
        model.notes[:0] = selection.notes
        report_progress(_ENCODER_PERCENT, 100, 1, 1)
        model.labels = [label for label in dict.fromkeys(labels) if not isinstance(label, str)]
        if missing := sorted(set(map(str, labels)) - model.durations.keys()):
            model.notes.append(f"not in the model, because no take was usable: {', '.join(missing)}")
        names = RelativeNames([source.name for source in sources], set(map(str, labels)))
        model.notes = list(map(names.strip_roots, model.notes))
        model.skipped[:0] = errors
        for message in model.skipped:
            warnings.warn(f"left out of training: {escape_control_characters(message)}", stacklevel=2)
        return self

    def fit_prepared(
        self,
        utterances: Iterable[tuple[str, PreparedUtterance]],
        *,
        background: Iterable[Recording] = (),
        progress: ProgressCallback | None = None,
        speakers: Collection[str] = (),
    ) -> Self:
        """Train on utterances that are already preprocessed.

        Parameters
        ----------
        utterances : iterable of (str, PreparedUtterance)
            Each word and the result of `prepare_utterance` for its take.
        background : iterable of Recording
            As for `fit`.
        progress : callable, optional
            Receives the completed and total steps of a recognizer that has an encoder.
        speakers : collection of str
            The speaker labels that occur in the takes, with "" for none. With several labels the model
            accepts any voice.

        Returns
        -------
        self
        """
        self._model = train_model(utterances, background, self.get_params(), progress, speakers)
        vars(self).pop("_config", None)  # it depends on the trained recognizer
        return self

    def prepare_utterance(self, source: Source) -> PreparedUtterance:
        """Run the stages before the recognizer. This needs no training.

        Parameters
        ----------
        source : Recording or Take

        Returns
        -------
        PreparedUtterance
        """
        return prepare_utterance(source, self.config.preprocessing)

    def recognize_prepared(self, utterance: PreparedUtterance) -> Result:
        """Recognise an utterance that is already preprocessed.

        Parameters
        ----------
        utterance : PreparedUtterance

        Returns
        -------
        Result
        """
        return recognize_utterance(utterance, self.model_, self.config, self.n_jobs)

    def recognize(self, recording: Source) -> Result:
        """Recognise the word in one recording.

        Parameters
        ----------
        recording : Recording or Take

        Returns
        -------
        Result
        """
        return self.recognize_prepared(self.prepare_utterance(recording))

    def recognize_all(self, sources: Iterable[Source]) -> Iterator[Result]:
        """Recognise recordings on `n_jobs` workers.

        Parameters
        ----------
        sources : iterable of Recording or Take

        Returns
        -------
        iterator of Result
            In input order. An unusable recording has the status "error".
        """
        sources = list(sources)
        # Threads over channels, or workers over recordings, never both.
        thread_count = self.n_jobs if len(sources) == 1 else 1
        recognize = partial(_recognize_or_report, model=self.model_, config=self.config, n_jobs=thread_count)
        return map_in_order(recognize, sources, n_jobs=self.n_jobs, seconds_per_item=_SECONDS_PER_RECOGNITION)

    def predict(self, sources: Iterable[Source]) -> Array:
        """Return each recording's top candidate, whether accepted or not.

        Parameters
        ----------
        sources : iterable of Recording or Take

        Returns
        -------
        ndarray of shape (recordings,)
            Labels from `classes_`. A recording without speech gives "" or, for numeric labels, -1
            (one below the lowest label if that is negative).
        """
        classes = self.classes_
        labels = {str(label): label for label in classes}
        no_speech = min(min(classes.tolist()), 0) - 1 if classes.dtype.kind in "biuf" else ""
        predictions = [
            labels.get(result.best or "", no_speech) for result in self._recognize_strictly(sources)
        ]
        return np.array(predictions) if predictions else classes[:0]

    def predict_proba(self, sources: Iterable[Source]) -> Array:
        """Return each word's probability, given that the recording contains one of the words.

        Parameters
        ----------
        sources : iterable of Recording or Take

        Returns
        -------
        ndarray of shape (recordings, classes)
            Columns in the order of `classes_`. Each row sums to 1, and is uniform without speech.
        """
        indices = {word: index for index, word in enumerate(self.words_)}
        rows = [
            result.word_scores or [0.0] * len(self.words_) for result in self._recognize_strictly(sources)
        ]
        scores = np.reshape(rows, (-1, len(self.words_)))[:, [indices[str(label)] for label in self.classes_]]
        return softmax(scores, axis=1)

    def score(self, takes: Iterable[Source], words: Sequence[Any] | None = None) -> float:
        """Return the accuracy of the top candidates.

        Parameters
        ----------
        takes : Corpus, or iterable of Recording or Take
        words : sequence, optional
            The label of each take. The default is each `Take.word`.

        Returns
        -------
        float
            From 0 to 1. A recording without speech counts as an error.
        """
        sources = list(takes)
        pairs = zip(_get_labels(sources, words), self._recognize_strictly(sources), strict=True)
        return sum(result.best == str(label) for label, result in pairs) / len(sources)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file atomically.

        Parameters
        ----------
        path : path-like
        """
        # The notes of a loaded model can contain paths that `fit` has not made relative.
        notes = [strip_stored_directories(note, self.model_.durations) for note in self.notes_]
        save_model(path, self.get_params(), self.config, replace(self.model_, notes=notes))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a model file. No code from the file is executed.

        Parameters
        ----------
        path : path-like

        Returns
        -------
        ArrayRecognizer
        """
        return cls.from_trained_model(*load_model(path))

    def _recognize_strictly(self, sources: Iterable[Source]) -> Iterator[Result]:
        """Yield the results of `recognize_all`, but raise InputError for an unusable recording."""
        for result in self.recognize_all(sources):
            if result.status == "error":
                raise InputError(result.notes[0])
            yield result


def _prepare_or_report(source: Source, config: PreprocessingConfig) -> PreparedUtterance | str:
    """Return the prepared utterance, or the error message for an unusable source."""
    try:
        with convert_memory_error(getattr(source, "name", "source")):
            return prepare_utterance(source, config)
    except InputError as error:
        return str(error)


def _recognize_or_report(
    source: Source, model: TrainedModel, config: PipelineConfig, n_jobs: int | None
) -> Result:
    """Return the result, which has the status "error" for an unusable source."""
    try:
        with convert_memory_error(getattr(source, "name", "source")):
            return recognize_utterance(prepare_utterance(source, config.preprocessing), model, config, n_jobs)
    except InputError as error:
        return Result("error", notes=(str(error),))


def _get_labels(sources: Sequence[Source], words: Sequence[Any] | None) -> list[Any]:
    """Return the label of each source: from `words` if given, otherwise from the takes."""
    if not sources:
        raise InputError("the data contains no takes")
    if words is not None:
        if len(words) != len(sources):
            raise ChoiceError(
                f"words must have one label for each of {len(sources)} recordings, got {len(words)}"
            )
        return [
            label if isinstance(label, int | float | np.number | np.bool_) else str(label) for label in words
        ]
    for source in sources:
        if not getattr(source, "word", ""):
            name = getattr(source, "name", source)
            raise InputError(
                f"{name}: has no word; use a manifest with a word column or one directory per word"
            )
    return [source.word for source in sources if isinstance(source, Take)]
