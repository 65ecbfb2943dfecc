"""From what the sources show to one record for each pod, and the changes between two such sets. No I/O."""
