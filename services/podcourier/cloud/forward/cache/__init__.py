"""The forwarder's cache of the store and the cluster, what keeps it current, and the work queues."""
