"""The cloud's threads: their supervisor, their statistics and the throttle."""
