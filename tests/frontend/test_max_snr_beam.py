import numpy as np
from scipy.linalg import eigh

from array_asr.frontend.covariance import convert_to_split_complex
from array_asr.frontend.max_snr_beam import compute_max_snr_power


def test_beam_equals_the_principal_generalised_eigenvector(rng):
    def draw_complex(*shape):
        return rng.normal(size=shape) + 1j * rng.normal(size=shape)

    span, noise_mask = slice(40, 80), np.arange(120) < 40
    spectra = draw_complex(4, 120, 6)
    spectra[:, span] += 2 * draw_complex(4, 1, 6) * draw_complex(40, 6)
    actual = compute_max_snr_power(convert_to_split_complex(spectra), span, noise_mask)
    for index, frames in enumerate(spectra.transpose(2, 0, 1)):
        speech, noise = (part @ part.conj().T / 40 for part in (frames[:, span], frames[:, noise_mask]))
        weights = eigh(speech, noise + 0.01 * noise.trace().real / 4 * np.eye(4))[1][:, -1]
        expected = np.abs(weights.conj() @ frames) ** 2
        expected *= speech.trace().real / 4 / expected[span].mean()
        np.testing.assert_allclose(actual[:, index], expected, rtol=1e-3, atol=1e-4)
