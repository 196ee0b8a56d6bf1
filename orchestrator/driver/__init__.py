"""The driver: it takes a study's builds and runs through the gate and the Dask graph."""
