"""The garbage collector's settings for the processes that the package owns."""

import atexit
import gc


def relax_garbage_collection() -> None:
    """Collect less often, and not at exit.

    numba allocates about a million long-lived objects, so collection would be a third of the start-up time.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
