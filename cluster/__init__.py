"""Dask clusters, SLURM, MPI launchers and GPU discovery."""
