"""The checks of `doctor`. Each yields findings, and changes nothing."""
