"""From records to a transcript and its coverage. No I/O."""
