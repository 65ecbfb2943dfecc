"""Stores crashes' last lines, and the output of failing health checks."""
