"""MQTT clients, broker settings and topics, shared by the edge and the cloud."""
