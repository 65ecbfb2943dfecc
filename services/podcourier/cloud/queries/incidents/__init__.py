"""Incidents, and the silences that mute them."""
