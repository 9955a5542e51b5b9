"""The result of training."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from array_asr.core.types import Seconds
from array_asr.frontend.features import FeatureSettings
from array_asr.pipeline.speaker_verification import SpeakerVerifier
from array_asr.recognizers.protocol import Recognizer, SupportsBandMasking

MIN_PAUSE: Seconds = 0.45


@dataclass(eq=False)
class TrainedModel:
    """A fitted recognizer and the statistics of its training data."""

    recognizer: Recognizer
    features: FeatureSettings
    durations: dict[str, Seconds]
    """The duration of each word's longest take."""
    pause: Seconds = MIN_PAUSE
    """A silence longer than those inside the speaker's words."""
    channel_count: int = 1
    notes: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """A message for each take that was excluded from training."""
    labels: list[Any] = field(default_factory=list)
    """The class labels if they are not strings. A label's word is `str(label)`."""
    default_recognizer: str | None = None
    """The recognizer that was trained, if the parameter `recognizer` was None."""
    encoder_name: str | None = None
    """The parameter `encoder`, if it named a model on the hub. A directory is never stored."""
    speaker_verifier: SpeakerVerifier | None = None
    """None if the model accepts any voice."""
    take_counts: dict[str, int] = field(default_factory=dict)
    """The number of takes that each word was trained on. Empty for an imported or format 1 model."""

    @cached_property
    def supports_band_masking(self) -> bool:
        """Whether the recognizer can score audio that lacks the upper frequency bands."""
        return isinstance(self.recognizer, SupportsBandMasking) and self.recognizer.masks_missing_bands
