"""MPI requests in asyncio: mpirun -n 4 python -m mpi4py readings.py [SECONDS]

Each rank sends rank 0 a reading whenever its own timer fires, and all of them sleep in between.
"""

import asyncio
import ctypes
import sys
from typing import Any

from mpi4py import MPI

READINGS = 5


class Requests:
    """Lets the tasks of the running loop await MPI requests. Make one for each process."""

    def __init__(self) -> None:
        # mpi4py does not wrap Dunlin's own calls. This finds them in the library that it has loaded.
        self.dunlin = ctypes.CDLL(MPI.__file__)
        self.pending: list[tuple[MPI.Request, asyncio.Future[Any]]] = []
        descriptor = ctypes.c_int()
        if code := self.dunlin.MPIX_Event_fd(ctypes.byref(descriptor)):
            raise MPI.Exception(code)
        asyncio.get_running_loop().add_reader(descriptor.value, self.progress)

    def wait(self, request: MPI.Request) -> asyncio.Future[Any]:
        """Gives what `request.wait()` would. Cancelling the future does not cancel the request."""
        future = asyncio.get_running_loop().create_future()
        # A request can end as it starts, and the descriptor does not tell of that.
        if not self.settle(request, future):
            self.pending.append((request, future))
        return future

    def progress(self) -> None:
        if code := self.dunlin.MPIX_Event_progress():
            raise MPI.Exception(code)
        self.pending = [pair for pair in self.pending if not self.settle(*pair)]

    @staticmethod
    def settle(request: MPI.Request, future: asyncio.Future[Any]) -> bool:
        """Returns whether the request has ended, and if so gives its outcome to the future."""
        try:
            has_ended, value = request.test()
        except MPI.Exception as error:
            if not future.cancelled():
                future.set_exception(error)
            return True
        if has_ended and not future.cancelled():
            future.set_result(value)
        return has_ended


async def measure(requests: Requests, world: MPI.Comm, period: float) -> None:
    for count in range(READINGS):
        await asyncio.sleep(period)
        await requests.wait(world.isend({"value": 100 * world.rank + count}, dest=0))


async def collect(requests: Requests, world: MPI.Comm) -> None:
    readings = [await requests.wait(world.irecv()) for _ in range(READINGS * world.size)]
    print(f"{len(readings)} readings add up to {sum(reading['value'] for reading in readings)}")


async def main(period: float) -> None:
    requests, world = Requests(), MPI.COMM_WORLD
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(measure(requests, world, period))
        if world.rank == 0:
            tasks.create_task(collect(requests, world))


if __name__ == "__main__":
    asyncio.run(main(float(sys.argv[1]) if len(sys.argv) > 1 else 0.1))
