"""Keeping freed memory in the process, so that the next recording reuses it without page faults."""

from functools import cache

import numpy as np

_BLOCK_BYTES = 16 << 20


@cache
def raise_heap_thresholds() -> None:
    """Allocate and free one large block, without touching its pages.

    glibc then serves smaller blocks from its heap, and trims the heap only above twice that size
    (mallopt(3), `M_MMAP_THRESHOLD`). Other allocators are unaffected.
    """
    np.empty(_BLOCK_BYTES, np.uint8)
