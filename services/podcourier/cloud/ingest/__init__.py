"""From a site's message to committed rows and an ack."""
