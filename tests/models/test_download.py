import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

SCRIPT = """
import ldsnet.errors
try:
    ldsnet.create_model("test_resnet", pretrained=True)
except ldsnet.errors.WeightsUnavailable as error:
    print(error)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "code", "advice"),
    [
        (401, "GatedRepo", "Accept the terms"),
        (503, "", "Check the connection"),
        (None, "", "Check the connection"),
    ],
)
def test_a_hub_that_gives_no_weights_is_asked_once(status, code, advice, tmp_path):
    asked = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            if status:  # Otherwise the connection just ends.
                self.send_response(status)
                self.send_header("X-Error-Code", code)
                self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "NO_PROXY": "127.0.0.1",
            "HF_HUB_ETAG_TIMEOUT": "10",  # the default, whatever the machine sets
        }
        own = {"HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "0", "HF_TOKEN": ""}
        done = subprocess.run(
            [sys.executable, "-c", SCRIPT], env=os.environ | hub | own, capture_output=True, text=True
        )
        server.shutdown()
    assert advice in done.stdout, done.stderr
    assert len(asked) == 1
