"""The exceptions that mpips raises besides Python's own."""

__all__ = ["CheckpointError", "InputError", "Preempted", "ServerMemoryError"]


class InputError(ValueError):
    """A file, a setting or a launch that cannot be used; the message names the cause and the fix.

    Uncaught inside ``mpips.run``, it ends the job with status 2 and that message alone.
    """


class CheckpointError(InputError):
    """A checkpoint is missing, damaged, in use, unwritable or made for another model."""


class ServerMemoryError(MemoryError):
    """A server has no room left for its shards."""


class Preempted(SystemExit):
    """The job saved itself and stopped early; running it again resumes it."""

    def __init__(self, status: int = 75) -> None:
        super().__init__(status)
