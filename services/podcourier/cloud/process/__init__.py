"""The cloud's threads: their supervisor, their watchdog and statistics, and the throttle."""
