"""A dataset and its work pool with threads for workers, so that many cases run quickly."""

import json
import threading
from concurrent.futures import Future, ThreadPoolExecutor

from mpips._datasets.dataset import Dataset
from mpips._datasets.declaration import Declaration
from mpips._datasets.work_pool import WorkPool


class Stopped(Exception):
    pass


class Job:
    """Runs ``work(worker)`` on threads, and leaves a snapshot of the pool in ``saved``."""

    def __init__(self, paths, workers, *, ordered=False, saved=None, budget=1 << 30, **options):
        self.declared = Declaration(paths, **options)
        self.description = json.loads(json.dumps(self.declared.description))
        self.pool = WorkPool("rows", self.description, workers, 7, saved)
        self.ordered, self.budget = ordered, budget
        self.changed = threading.Condition()
        self.live, self.waiting, self.barriers, self.stopped = workers, 0, 0, False
        self.workers = [Worker(self, rank) for rank in range(workers)]

    def run(self, work):
        with ThreadPoolExecutor(len(self.workers)) as threads:
            list(threads.map(lambda worker: worker.run(work), self.workers))
        positions = {worker.rank: worker.data._position() for worker in self.workers}
        self.saved = json.loads(json.dumps(self.pool.snapshot(positions)))
        return self

    def release(self):
        if self.waiting == self.live and not self.stopped:
            self.waiting, self.barriers = 0, self.barriers + 1
        self.changed.notify_all()

    def rows(self, epoch=0):
        return [row for worker in self.workers for row in worker.rows(epoch)]


class Worker:
    writes = 0

    def __init__(self, job, rank):
        self.job, self.rank, self.ordered, self.memory_budget = job, rank, job.ordered, job.budget
        self.data = Dataset("rows", job.declared, self)
        self.batches = []

    def ask(self, request):
        answer = Future()
        with self.job.changed:
            answer.set_result(self.job.pool.answer(request))
        answer.wait = answer.result
        return answer

    def spent_reading(self, seconds):
        pass

    def with_all_threads(self, action):
        return action()

    def closing_barrier(self):
        job = self.job
        with job.changed:
            passed = job.barriers
            job.waiting += 1
            job.release()
            assert job.changed.wait_for(lambda: job.barriers > passed or job.stopped, 20)
            if job.barriers == passed:
                raise Stopped

    def run(self, work):
        job = self.job
        try:
            work(self)
        except BaseException as error:
            with job.changed:
                job.stopped = True
                job.release()
            if not isinstance(error, Stopped):
                raise
        else:
            with job.changed:
                job.pool.retire(self.rank, self.data._position())
                job.live -= 1
                job.release()

    def train(self, epoch, batch):
        self.batches.append((epoch, batch.keys.tolist()))
        self.data._consume()

    def rows(self, epoch=0):
        return [row for number, batch in self.batches if number == epoch for row in batch]


def epochs(count, stop_after=None, stop=Stopped, peeks=False):
    def work(worker):
        for epoch in range(count):
            upcoming = None
            for batch in worker.data.epoch(epoch):
                assert upcoming is None or upcoming is batch
                upcoming = worker.data.peek() if peeks else None
                if len(worker.batches) == stop_after:
                    if stop:
                        raise stop
                    return
                worker.train(epoch, batch)

    return work
