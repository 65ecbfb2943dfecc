"""`podcourier signer`: answers sites' requests to join and to renew."""
