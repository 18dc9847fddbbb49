"""The operations that every face calls, local or remote, and the Python API."""
