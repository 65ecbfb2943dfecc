"""The MQTT link that the edge and the cloud share."""
