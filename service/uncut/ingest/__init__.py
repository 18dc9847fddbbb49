"""From an OTLP request to the outbox, and from there to the store and the backend."""
