"""The machine that jaxrec runs on: its files, memory, threads and terminal."""
