"""Makes any record fit the output limits. No I/O."""
