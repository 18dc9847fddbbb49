"""An operator's tasks: tokens, the life of stored data, resending, and checking a set-up."""
