"""One module for each command. A command imports what it needs only when it runs."""
