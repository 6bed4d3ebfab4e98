"""``python -m mpips``."""

from mpips._cli import main

main()
