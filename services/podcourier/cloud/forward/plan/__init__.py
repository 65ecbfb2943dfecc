"""The forwarder's decisions. They do no I/O, and get the time as an argument."""
