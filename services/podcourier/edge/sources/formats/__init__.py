"""Parsers for the files that people save: Kubernetes objects as JSON or YAML, and `docker inspect` output."""
