"""One reader for each file format, which gives a `Table`."""
