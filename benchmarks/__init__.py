"""Measures podcourier with real processes and servers, on loopback. See docs/performance.md."""
