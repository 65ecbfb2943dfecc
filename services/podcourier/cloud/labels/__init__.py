"""Sites' labels, which only `podcourier label` sets."""
