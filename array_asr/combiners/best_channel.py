"""Channel selection by SNR."""

from array_asr.combiners.protocol import Combiner
from array_asr.frontend.scan import ScanResult
from array_asr.frontend.stream import Stream


class BestChannel(Combiner):
    """Select the usable channel with the highest SNR."""

    def prepare(self, scan: ScanResult) -> list[Stream]:
        streams = scan.extract_channel_streams(scan.health.usable_channels, scan.span)
        return sorted(streams, key=lambda stream: -stream.quality)[:1]
