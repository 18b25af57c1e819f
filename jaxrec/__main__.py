"""`python -m jaxrec`."""

from jaxrec.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
