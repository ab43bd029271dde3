"""Several steps on a Dask cluster of your own, with a look at the cost first.

    python own_cluster.py image.zarr cells.zarr

The tests run it as it is. On a batch system, put dask_jobqueue.SLURMCluster in place of LocalCluster.
"""

import sys

from distributed import Client, LocalCluster

import bigseg

if __name__ == "__main__":  # LocalCluster needs this; bigseg's own cluster does not.
    image, cells = sys.argv[1:]
    method = bigseg.Mars(h=4, sigma=0.5, min_size=5)
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as cluster, Client(cluster):
        print(bigseg.segment(image, method, cells, dry_run=True))
        labels = bigseg.segment(image, method, cells)
        print(f"{int(labels.max())} cells fill {float((labels > 0).mean()):.0%} of the volume")
