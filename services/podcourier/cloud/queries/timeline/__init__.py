"""A site's or a pod's past, as lanes along one time axis."""
