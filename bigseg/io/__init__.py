"""Metadata, and regions read from any file or written to OME-Zarr and TIFF."""
