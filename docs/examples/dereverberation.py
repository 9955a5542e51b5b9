"""A plug-in around nara_wpe: array-asr compare DATA -o DIR --combiner single,dereverberation:apply_wpe"""

from nara_wpe.wpe import wpe
from scipy.signal import ShortTimeFFT


def apply_wpe(samples, rate):
    """Dereverberate (channels, samples) by weighted prediction error, and return the first channel."""
    hop_length = round(0.008 * rate)
    transform = ShortTimeFFT.from_window("hann", rate, 4 * hop_length, 3 * hop_length)
    spectra = transform.stft(samples).transpose(1, 0, 2)  # nara_wpe takes (bins, channels, frames)
    # One word has few frames, so the prediction filter is short.
    dereverberated = wpe(spectra, taps=3, delay=3, iterations=2)
    return transform.istft(dereverberated[:, 0], k1=samples.shape[1])
