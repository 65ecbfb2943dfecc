"""podcourier's messages and their encodings. The names exported here are public."""

from podcourier_schemas.codec import DecodeError, decode, encode
from podcourier_schemas.messages import Ack, NodeInfo, PodStatusRequest, Report

__all__ = ["Ack", "DecodeError", "NodeInfo", "PodStatusRequest", "Report", "decode", "encode"]
