"""`python -m infsup`."""

from infsup.cli import main

if __name__ == "__main__":
    main()
