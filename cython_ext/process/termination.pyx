"""A handler of SIGTERM that asks who sent it, which one written in Python cannot."""

from libc.signal cimport SIG_DFL, SIGTERM, signal
from posix.signal cimport SA_RESTART, SA_SIGINFO, kill, sigaction, sigaction_t, sigemptyset
from posix.signal cimport siginfo_t
from posix.types cimport pid_t
from posix.unistd cimport getpid, getppid

cdef pid_t guardian = 0
cdef pid_t parent = 0


cdef void on_sigterm(int number, siginfo_t *info, void *context) noexcept nogil:
    cdef bint orphaned = kill(guardian, 0) != 0
    if orphaned or info.si_pid in (guardian, parent, getpid()):
        signal(SIGTERM, SIG_DFL)
        kill(getpid(), SIGTERM)


def end_only_at_the_word_of(pid_t rank):
    """Have this process outlive a SIGTERM, unless its parent or ``rank`` sent it, or has ended."""
    global guardian, parent
    cdef sigaction_t action
    guardian, parent = rank, getppid()
    action.sa_sigaction = on_sigterm
    action.sa_flags = SA_SIGINFO | SA_RESTART
    sigemptyset(&action.sa_mask)
    sigaction(SIGTERM, &action, NULL)
