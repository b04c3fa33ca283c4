"""Runs a jitted function over the blocks of a Dask array, on a cluster of local processes.

pip install 'dask[array,distributed]' && python dask_blocks.py
"""

import dask.array as da
import numpy as np
from dask.distributed import Client

import uopc


def softmax(x):
    weights = np.exp(x - x.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


if __name__ == "__main__":
    x = da.random.default_rng(0).standard_normal((2000, 500), chunks=(300, -1)).astype("f4")
    # The function goes to the workers as a pickle, and each compiles it for its own processor.
    # They are the parallelism here, so each runs its kernels on one thread.
    workers = {"n_workers": 2, "threads_per_worker": 1, "env": {"UOPC_THREADS": "1"}}
    with Client(host="127.0.0.1", dashboard_address=None, **workers):
        result = x.map_blocks(uopc.jit(softmax)).compute()
    np.testing.assert_allclose(result, softmax(x.compute()), rtol=1e-5)
    print(f"{x.npartitions} blocks match NumPy")
