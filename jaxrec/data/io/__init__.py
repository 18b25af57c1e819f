"""Readers and writers: files and frames to a `Dataset`, and tables out."""
