"""The logs that wait for the cloud, and how many of them a site may send."""
