"""`--crash-logs`: finds each crash, has its last lines read, and redacts them. Only that flag imports this."""
