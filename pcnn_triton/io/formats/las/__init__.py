"""LAS and LAZ, through laspy."""

BATCH = 2**20  # points: twenty of LAZ's usual chunks, for its threads to share
BLOCK = 2**15  # points: their records stay in the processor's cache
