"""The browser's face: pages to read, search and review trials."""
