"""A package, so that its cluster stops after its last test, and takes no CPU from the rest."""
