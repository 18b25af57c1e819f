"""The command line: flags in, one library call, text out."""
