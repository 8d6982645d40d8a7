"""`python -m resultstore`."""

from resultstore.cli import main

main()
