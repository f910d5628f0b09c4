"""`python -m zoo`."""

from .command import main

if __name__ == "__main__":
    raise SystemExit(main())
