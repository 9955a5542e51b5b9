"""The single-microphone baseline."""

from array_asr.combiners.protocol import Combiner
from array_asr.frontend.scan import ScanResult
from array_asr.frontend.stream import Stream
from array_asr.frontend.vad import find_speech_span


class Single(Combiner):
    """Use only the first channel, even if it is faulty."""

    def prepare(self, scan: ScanResult) -> list[Stream]:
        return scan.extract_channel_streams([0], find_speech_span(scan.speech_mask[0]))
