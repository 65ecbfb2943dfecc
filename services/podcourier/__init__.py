"""Pod status from edge sites to SQL and kubectl. docs/reference/compatibility.md lists the public surface."""

__version__ = "0.3.0"
