"""A fleet's certificate authority, and the folders that it hands to the broker, the cloud and each site."""
