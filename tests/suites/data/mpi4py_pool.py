"""Runs a pool of three spawned mpi4py.futures workers."""
import importlib
import os

if __name__ == "__main__":
    with importlib.import_module("mpi4py.futures").MPIPoolExecutor(3) as pool:
        assert list(pool.map(pow, range(200), [2] * 200)) == [number * number for number in range(200)]
        assert pool.submit(os.getpid).result() != os.getpid()
        print(f"ok: {pool.num_workers} workers")
