"""The decorator for loops that NumPy cannot do in one pass."""

import numba

compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
