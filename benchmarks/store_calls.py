"""python -m benchmarks.store_calls: this process's CPU for each call to MinIO, in microseconds."""

import gc
import os
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.processes import clean_env
from tests.support.s3 import S3Server
from uncut.store import open_store

RUNS = 3
SMALL, LARGE = os.urandom(8 << 10), os.urandom(1 << 20)


def measure(store):
    keys = [f"a/{number // 4}/{number}" for number in range(1000)]
    store.in_parallel(store.get, keys)  # opens the connections
    for name, count, calls in (
        ("PUT 8 KiB, in parallel", 1000, lambda: store.put_many([(k, SMALL) for k in keys])),
        ("GET 8 KiB, in parallel", 1000, lambda: store.in_parallel(store.get, keys)),
        ("LIST 4 keys", 200, lambda: [[*store.list(f"a/{n}/")] for n in range(200)]),
        ("LIST 1,000 keys", 10, lambda: [len([*store.list("a/")]) for _ in range(10)]),
        ("PUT 1 MiB", 20, lambda: [store.put(f"b/{n}", LARGE) for n in range(20)]),
        ("GET 1 MiB", 20, lambda: [len(store.get(f"b/{n}")) for n in range(20)]),
    ):
        gc.collect()
        started = time.process_time()
        calls()
        yield name, (time.process_time() - started) / count * 1e6


def main():
    with tempfile.TemporaryDirectory(prefix="uncut-bench-") as folder:
        s3 = S3Server(Path(folder), "minio")
        try:
            env = clean_env(**s3.env)
            os.environ.clear()
            os.environ.update(env)
            runs = [dict(measure(open_store(f"s3://{s3.new_bucket()}"))) for _ in range(RUNS)]
        finally:
            s3.stop()
    for name in runs[0]:
        print(f"{name:<24}{statistics.median(run[name] for run in runs):6.0f}")


if __name__ == "__main__":
    main()
