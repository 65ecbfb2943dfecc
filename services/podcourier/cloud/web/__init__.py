"""The dashboard, its JSON API, metrics and health. All of it only reads."""
