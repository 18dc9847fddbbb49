"""What was acknowledged and has not yet reached the store or the backend."""
