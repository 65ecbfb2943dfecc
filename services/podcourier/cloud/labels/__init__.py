"""Sites' labels, which only an operator sets: with `podcourier label`, or in an invitation."""
