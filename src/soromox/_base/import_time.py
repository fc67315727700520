"""When the package was imported. A younger source file may not be the one that is running."""

import time

__all__ = ["IMPORTED_AT"]

IMPORTED_AT = time.time()
