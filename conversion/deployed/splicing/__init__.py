"""Put a new network between an old graph's front and its back."""
