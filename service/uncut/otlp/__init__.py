"""OTLP codecs. No I/O."""
