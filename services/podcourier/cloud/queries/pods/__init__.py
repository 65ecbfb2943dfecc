"""Pods: the live ones, their images, their history, and those that are gone."""
