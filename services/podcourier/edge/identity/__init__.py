"""Who a site is to the broker: joining by invitation, and renewing its certificate."""
