"""Who may do what: tokens, their checking, and the audit log."""
