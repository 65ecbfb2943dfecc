"""What a site and the signer agree on, to join and to renew. Only `signing` imports cryptography."""
