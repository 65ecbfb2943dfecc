"""What certificates and TLS handshakes say: names, dates, the broker's chain, and why it refused a client."""
