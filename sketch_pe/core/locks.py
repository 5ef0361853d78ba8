"""A lock for objects that are copied, and sent between processes."""

import threading


class Lock(type(threading.RLock())):  # type: ignore[misc]
    """Re-entrant. A copy is a new lock, which nobody holds."""

    def __reduce__(self) -> tuple[type["Lock"], tuple[()]]:
        return Lock, ()
