"""The only code that replaces or removes a file, and then only one that mpips made."""

from mpips._files.outputs import companion_file, output_file, scratch_folder, write_new
from mpips._files.ownership import is_run_file
from mpips._files.run_files import RunFiles
from mpips._files.writing import WriteError, writing

__all__ = [
    "RunFiles",
    "WriteError",
    "companion_file",
    "is_run_file",
    "output_file",
    "scratch_folder",
    "write_new",
    "writing",
]
