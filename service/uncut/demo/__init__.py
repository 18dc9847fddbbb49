"""`uncut demo`: the real service, a scripted agent, and a stand-in for a trace backend."""
