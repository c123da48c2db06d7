"""What Python's own files lose when they are dropped in a reference cycle."""

import gzip

# Where gzip's buffer has only a weak reference to its file, the collector clears that first.
GZIP_LOSES_ITS_BUFFER = hasattr(gzip, "weakref")
