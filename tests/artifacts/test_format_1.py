"""What storage format 1 wrote opens, whole. The files are fixed: never write them again."""

import hashlib
import json
import shutil
from pathlib import Path

from tests.support.processes import Server
from tests.support.records import assert_refs_resolve, fetcher

WRITTEN = Path(__file__).parent.parent / "data" / "format-1"
EXPECTED = json.loads((WRITTEN / "expected.json").read_text())


def test_a_store_and_an_outbox_of_format_1(tmp_path, sink, cleanup):
    copy = shutil.copytree(WRITTEN, tmp_path / "copy")
    server = Server(copy / "data-dir", store=copy / "store", **sink.options)
    cleanup.callback(server.kill)
    server.start()

    for ref, length, sha256 in EXPECTED["ok"]:
        content = server.fetch(ref, token=EXPECTED["test_token"]).data
        assert (len(content), hashlib.sha256(content).hexdigest()) == (length, sha256)
    for outcome in ("expired", "erased"):
        assert server.fetch(EXPECTED[outcome]).json()["outcome"] == outcome
    drained = [assert_refs_resolve(record, fetcher(server)) for record in sink.wait_for(2)]
    assert [hashlib.sha256(complete).hexdigest() for complete in drained] == EXPECTED["in_outbox"]

    trial = server.api(f"/v1/trials/{EXPECTED['trial']}").json()
    assert (trial["digest"], trial["coverage"]["status"]) == (EXPECTED["digest"], "complete")
    [grade] = server.api(f"/v1/grades/{EXPECTED['trial']}").json()
    [review] = server.api("/v1/reviews").json()
    assert (grade["score"], grade["current"]) == (1, True)
    assert (review["verdict"], review["status"]) == ("flagged", "complete")
    assert len(server.api("/v1/queues").json()) == 1
    assert server.api("/v1/verify", "POST").json()["damage"] == []
