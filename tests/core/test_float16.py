import numpy as np
import pytest

from array_asr.core.float16 import widen_float16

ALL_VALUES = np.arange(1 << 16, dtype=np.uint16).view(np.float16).reshape(256, 256)


@pytest.mark.parametrize("values", [ALL_VALUES, ALL_VALUES.T, ALL_VALUES[::-3, 1::2], ALL_VALUES[:0]])
def test_every_bit_pattern_converts_as_in_numpy(values):
    with np.errstate(invalid="ignore"):
        expected = values.astype(np.float32)
    np.testing.assert_array_equal(widen_float16(values), expected, strict=True)
    assert widen_float16(values).flags.f_contiguous == expected.flags.f_contiguous
