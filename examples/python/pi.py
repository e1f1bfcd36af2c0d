"""Computes pi by the midpoint rule: mpirun -n 4 python -m mpi4py pi.py"""

from mpi4py import MPI

world = MPI.COMM_WORLD
steps = world.bcast(100_000 if world.rank == 0 else None, root=0)
share = sum(4 / (1 + ((step + 0.5) / steps) ** 2) for step in range(world.rank, steps, world.size))
pi = world.allreduce(share, op=MPI.SUM) / steps
if world.rank == 0:
    library = MPI.Get_library_version().split()[0]
    print(f"pi = {pi:.8f} on {world.size} ranks of {library}")
