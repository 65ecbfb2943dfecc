"""Delivery of the outbox to the cloud over MQTT."""
