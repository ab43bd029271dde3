"""Stages on Dask, their checkpoints, the memory plan, clusters and devices."""
