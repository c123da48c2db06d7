"""Memory for uploads. Touching fresh pages costs far more than receiving into them."""

import ctypes
import mmap
import weakref
from collections import deque
from contextlib import suppress

BLOCK = 1 << 20
_HUGE_PAGE = 2 << 20
_SLAB = 16 << 20


def allocate(size: int) -> bytearray | mmap.mmap:
    if size < _HUGE_PAGE:
        return bytearray(size)
    memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_HUGEPAGE"):
        with suppress(OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memory


class BlockPool:
    """Blocks that come back by themselves once no view of them is left. Thread-safe."""

    def __init__(self) -> None:
        self._free: deque[memoryview] = deque()

    def take(self) -> memoryview:
        try:
            block = self._free.pop()
        except IndexError:
            slab = memoryview(allocate(_SLAB))
            block, *others = (slab[at : at + BLOCK] for at in range(0, _SLAB, BLOCK))
            self._free.extendleft(others)
        # Every slice of a view keeps the view's exporter alive, so the exporter is the lease.
        lease = (ctypes.c_ubyte * BLOCK).from_buffer(block)
        weakref.finalize(lease, self._free.append, block).atexit = False
        return memoryview(lease).cast("B")

    def reserve(self, size: int) -> None:
        """Have `size` bytes free, and touched."""
        filling = bytes(BLOCK)
        for block in [self.take() for _ in range(0, size, BLOCK)]:
            block[:] = filling
