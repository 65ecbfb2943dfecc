"""A node's row: its position, its state, and how complete its history is."""
