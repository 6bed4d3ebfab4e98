"""Imported by ``multiprocessing``'s fork server. A pool that loses that server hangs."""

import os

from mpips._signals.children import shelter

shelter(os.getppid())
