"""The stored form of records: refs, segments, verified reads, and the life of stored data."""
