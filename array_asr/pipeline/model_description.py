"""A summary of a trained model for its user."""

from dataclasses import asdict, dataclass

from array_asr.io.relative_names import strip_stored_directories
from array_asr.pipeline.estimator import ArrayRecognizer


@dataclass(frozen=True)
class ModelDescription:
    """The settings, vocabulary and training notes of a model."""

    settings: dict[str, str | float | bool]
    """By parameter name, without those that are unset or do not apply."""
    take_counts: dict[str, int | None]
    """The number of training takes of each active word; None if the model does not store it."""
    notes: list[str]


def describe_model(estimator: ArrayRecognizer) -> ModelDescription:
    """Summarize a fitted estimator.

    Parameters
    ----------
    estimator : ArrayRecognizer

    Returns
    -------
    ModelDescription
    """
    model, config = estimator.model_, estimator.config
    options, preprocessing = config.options, config.preprocessing
    features = asdict(model.features)
    settings = {
        "recognizer": estimator.recognizer_name,
        "encoder": model.encoder_name,
        "decoder": estimator.decoder_name or None,
        "combiner": estimator.combiner_name,
        "plain": options.plain,
        "features": ":".join(
            [features.pop("kind"), *(f"{key}={value:g}" for key, value in features.items())]
        ),
        "states": options.states,
        "mixtures": options.mixtures,
        "frames": options.frames,
        "channel_count": model.channel_count,
        "channels": ",".join(map(str, preprocessing.channels or ())) or None,
        "array": preprocessing.array.name if preprocessing.array else None,
        "direction": estimator.direction,
        "threshold": config.threshold,
        "pause": model.pause,
        "any_speaker": config.any_speaker or model.speaker_verifier is None,
        "seed": options.seed,
    }
    counts = model.take_counts
    return ModelDescription(
        {name: value for name, value in settings.items() if value is not None},
        {word: counts.get(word, 0) if counts else None for word in estimator.words_},
        # The notes of a format 1 model can contain absolute paths.
        [strip_stored_directories(note, model.durations) for note in model.notes],
    )
