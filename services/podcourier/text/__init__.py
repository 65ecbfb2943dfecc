"""Text that people type or save, and text that podcourier prints."""
