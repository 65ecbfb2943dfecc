"""When a message leaves, and when it is tried again."""
