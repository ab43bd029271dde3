"""Array in, array out, on NumPy or CuPy. Nothing here knows of Dask or storage."""
