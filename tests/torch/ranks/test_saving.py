import shutil
import time
from functools import partial

import pytest
import torch
import torch_released_job
from launcher import FIXTURES
from mpi4py import MPI
from torch import nn
from torch.nn.functional import mse_loss
from torch_cases import OPTIMIZERS, batch, build, on

from mpips.torch import Pipeline

pytestmark = pytest.mark.mpi(min_size=3)


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_a_job_of_a_release_resumes_and_continues(release, mpi_tmp_path):
    saved = FIXTURES / f"torch-{release}"
    if MPI.COMM_WORLD.rank == 0:
        shutil.copytree(saved, mpi_tmp_path, dirs_exist_ok=True)
    MPI.COMM_WORLD.Barrier()
    resumed = on(2, torch_released_job.train, checkpoint_dir=mpi_tmp_path)
    torch.testing.assert_close(resumed, on(2, partial(torch_released_job.train, rounds=6)))
    continued = on(2, torch_released_job.train, continue_from=saved)
    torch.testing.assert_close(continued, resumed)


def test_saves_find_the_stages_of_an_async_pipeline_at_one_clock(mpi_tmp_path):
    def work(ps):
        model = build(lambda: nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 2)))
        options = {"loss": mse_loss, "optimizer": OPTIMIZERS["sgd"], "micro_batches": 1}
        stages, saved_at = Pipeline(ps, model, batch(0)[0], schedule="async", **options), []

        class Witness:
            def state_dict(self):
                saved_at.append(ps.step)
                return {}

        ps.state["witness"] = Witness()
        if ps.rank == ps.size - 1:  # the first stage runs ahead of a slow last one
            stages.optimizer.register_step_post_hook(lambda *_: time.sleep(0.1))
        for i in range(10):
            stages.step(*batch(i))
        return saved_at

    saves = MPI.COMM_WORLD.allgather(on(3, work, checkpoint_dir=mpi_tmp_path, checkpoint_every=0.2))
    assert saves[0] == saves[1] == saves[2]
    assert saves[0][0] < 10
