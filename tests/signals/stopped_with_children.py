"""A job whose whole process group is signalled while its children work for it, within a step.

python stopped_with_children.py FOLDER START_METHOD SIGNAL [early]
"""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor


def signal_everybody(group):
    """The signal comes from outside, as Slurm's does. Only its sender dies of it."""
    subprocess.run([sys.executable, "-Sc", f"import os; os.killpg({group}, {number})"])
    return 1


def work(ps):
    table = ps.table("t")
    if early_pool:
        table.push([0], [1])
        ps.clock()
        early_pool.map(signal_everybody, [os.getpgrp()])
    with context.Pool(1) as pool, ProcessPoolExecutor(1, context) as executor:
        executor.submit(int).result()
        table.push([0], [0])
        table.push([0], pool.map(signal_everybody, [os.getpgrp()]))
        table.push([0], [executor.submit(int).result()])
        pool.apply_async(signal.pause)  # only the pool's own SIGTERM ends this
        ps.clock()


number = getattr(signal, sys.argv[3])
if __name__ == "__main__":
    import mpips

    context = multiprocessing.get_context(sys.argv[2])
    early_pool = context.Pool(1) if sys.argv[4:] else None
    mpips.run(work, checkpoint_dir=sys.argv[1], server_memory="16M")
