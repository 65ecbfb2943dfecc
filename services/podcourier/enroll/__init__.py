"""A fleet's certificate authority, and the folders that `enroll` writes for the broker, the cloud and each site."""
