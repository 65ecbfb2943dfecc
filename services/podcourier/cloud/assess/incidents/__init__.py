"""Opens and ends incidents, from the judged health, and decides which starts and ends are told.

`decide/` does no I/O. The modules beside it read the store for it, and store what it decides.
"""
