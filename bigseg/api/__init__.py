"""The public functions: open the inputs, pick the cluster, run, write."""
