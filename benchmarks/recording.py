"""What `uncut run` adds to a call and to a start, and its memory over a long run."""

import http.client
import json
import statistics
import subprocess
import time
from urllib.parse import urlsplit

from benchmarks.stage import cpu_seconds, resident_mb
from tests.recording.model import Model, Raw, Reply, as_events, chat
from tests.recording.support import Project

CALLS = 500
# The command only hands over its base URL, so that one client times both ways to the model.
WAITING = ("sh", "-c", 'echo "$OPENAI_BASE_URL"; cat')


def recording(bench):
    project = Project(bench.folder)
    chunks = list(as_events(chat(Reply("word " * 200), 1)[1]))

    def answer(_):
        model.asked.clear()
        return Raw(chunks, headers=[("content-type", "text/event-stream")])

    model = Model(answer)
    starts = []
    for _ in range(bench.runs + 1):
        began = time.perf_counter()
        process = project.start("run", *WAITING, model=model)
        process.stdout.readline()
        starts.append(time.perf_counter() - began)
        process.communicate()
    yield "start to the command running", {"seconds": statistics.median(starts[1:])}

    process = project.start("run", *WAITING, model=model, stdin=subprocess.PIPE)
    direct, proxied = _Client(f"{model.url}/v1"), _Client(process.stdout.readline().strip())
    history = [{"role": "user", "content": f"{n}: {'some text ' * 1000}"} for n in range(100)]
    added, memory, cpu_before = [], {}, cpu_seconds(process.pid)
    for number in range(1, CALLS + 1):
        history[-1] = {"role": "user", "content": f"question {number}"}
        body = json.dumps({"model": "coder", "stream": True, "messages": history}).encode()
        added.append(-direct.first_chunk_ms(body) + proxied.first_chunk_ms(body))
        time.sleep(0.05)  # a very quick tool
        if number in (50, 250, CALLS):
            memory[f"after_{number}"] = resident_mb(process.pid)
    cpu_ms = (cpu_seconds(process.pid) - cpu_before) * 1000 / CALLS
    process.communicate()
    assert process.returncode == 0
    model.stop()
    spread = {"median": statistics.median(added), "p95": statistics.quantiles(added, n=20)[-1]}
    yield "ms added to a 1 MB request's first chunk", spread
    yield "CPU for each call, storing included", {"ms": cpu_ms}
    yield "resident MB, by calls made", memory


class _Client:
    def __init__(self, base_url):
        self._url = urlsplit(base_url)
        self._connection = http.client.HTTPConnection(self._url.netloc)

    def first_chunk_ms(self, body):
        began = time.perf_counter()
        self._connection.request("POST", f"{self._url.path}/chat/completions", body)
        response = self._connection.getresponse()
        response.read(1)
        elapsed = time.perf_counter() - began
        response.read()
        return elapsed * 1000


SECTIONS = [recording]
