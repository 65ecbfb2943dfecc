"""Measures podcourier with real processes and servers, on loopback. See docs/development/performance.md."""
