"""One module per format. Each has `open_image(location, name, selection)`."""
