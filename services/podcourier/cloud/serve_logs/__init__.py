"""`cloud --serve-logs`: answers `kubectl logs` for mirrors from the store, in a kubelet's place.

The API server sends the request to the address and port in the status of the mirror's Node, which the
forwarder sets. The answer needs only the store, so any process of a group can give it.
"""
