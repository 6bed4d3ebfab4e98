"""Becomes the command in its arguments, with SIGTERM blocked. ``mpips guard`` starts it."""

import os
import signal
import sys

if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which would be inherited
    os.execvp(sys.argv[1], sys.argv[1:])
