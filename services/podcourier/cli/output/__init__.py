"""How the commands print: tables, JSON, YAML, CSV and progress."""
