"""How many threads the numerical libraries may take."""

import os

_GIVEN = os.environ.get("OMP_NUM_THREADS", "")  # by the user, before `limit_threads` has set it


def limit_threads() -> None:
    """Call this before NumPy is loaded. The arrays are small, and idle threads spin on cores that the sources need."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # on a busy machine, threads that spin stall each other


def allowed_threads() -> int:
    """Count the cores that this process may use, by its affinity, its container's quota and OMP_NUM_THREADS."""
    from joblib import cpu_count

    given = _GIVEN.partition(",")[0]
    return min(cpu_count(), int(given)) if given.isdecimal() and int(given) else cpu_count()
