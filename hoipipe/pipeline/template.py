"""Imported only by the fork server of `forking`, which it makes into a worker's starting point."""

import os
import signal
from contextlib import suppress

signal.signal(signal.SIGINT, signal.SIG_IGN)  # it is the command that stops the workers
# Dask sets these for a worker too late: the libraries have read them by then.
os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
os.environ["CUDA_VISIBLE_DEVICES"] = ""

with suppress(Exception):  # a broken library is reported by the task that needs it
    from hoipipe.models.devices import prepare

    prepare("cpu")
    import transformers.image_processing_utils
    import transformers.modeling_utils  # noqa: F401
