"""Crashes, one by one and counted for each image."""
