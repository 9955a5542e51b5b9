"""The WPE-MVDR combiner."""

from array_asr.beamforming.beamformer import remove_reverberation
from array_asr.combiners.mvdr import Mvdr
from array_asr.core.types import Array
from array_asr.frontend.covariance import convert_to_split_complex
from array_asr.frontend.scan import ScanResult


class WpeMvdr(Mvdr):
    """MVDR on spectra that are dereverberated by weighted prediction error."""

    name = "wpe-mvdr"

    def compute_split_spectra(self, scan: ScanResult) -> Array:
        spectra = scan.spectra[scan.health.usable_channels].transpose(2, 0, 1).copy()
        return convert_to_split_complex(remove_reverberation(spectra).transpose(1, 2, 0))
