"""Pages, plots and files for viewers."""
