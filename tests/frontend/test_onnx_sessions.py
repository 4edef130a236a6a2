import os
import subprocess
import sys

# It stops at the import, so that nothing is reported if the test fails.
WATCH = """
import os, sys

def watch(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)

sys.addaudithook(watch)
import obliq.frontend.onnx_source
"""


def test_onnxruntime_is_told_to_send_no_reports_before_it_is_imported():
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    printed = subprocess.check_output([sys.executable, "-P", "-c", WATCH], env=environment)
    assert printed == b"1\n"
