"""How long workloads were up and down."""
