"""Selection of the utterance detector that suits a stream's microphones."""

from collections.abc import Sequence

from array_asr.audio.streams import AudioStream, NoteCallback
from array_asr.core.types import Seconds
from array_asr.streaming.level_detection import LevelDetector
from array_asr.streaming.spatial_detection import SpatialDetector

type Detector = SpatialDetector | LevelDetector


def create_detector(
    stream: AudioStream,
    channel_indices: Sequence[int],
    pause: Seconds,
    max_word_duration: Seconds,
    notify: NoteCallback,
) -> Detector:
    """Create a spatial detector for several channels, or a level detector for one.

    Parameters
    ----------
    stream, channel_indices, pause, max_word_duration, notify
        As for `SpatialDetector`.

    Returns
    -------
    SpatialDetector or LevelDetector
    """
    if len(channel_indices) > 1:
        return SpatialDetector(stream, channel_indices, pause, max_word_duration, notify)
    return LevelDetector(stream, channel_indices[0], pause, notify)
