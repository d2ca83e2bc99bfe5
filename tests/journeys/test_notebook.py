"""The example notebook, in a real kernel that is reached through IPC sockets."""

import os
from base64 import b64decode
from tempfile import TemporaryDirectory

import nbformat
import psutil
import pytest
from jupyter_client import AsyncKernelManager
from nbclient import NotebookClient

from tests.helpers import EXAMPLES

FILE = EXAMPLES / "dead_neighbour.ipynb"
CHART = "application/vnd.vegalite.v5+json"
# This cell follows the notebook's own, and tells the test what the sweep found.
FINDINGS = """
from IPython.display import JSON
JSON(found.runs.to_dicts())
"""


class Client(NotebookClient):
    """Also keeps each update of an output, which the finished notebook no longer has."""

    updates = ()
    left_running = None

    def process_message(self, msg, cell, cell_index):
        if msg["msg_type"] == "update_display_data":
            self.updates += (msg["content"]["data"].get("text/html", ""),)
        if msg["msg_type"] == "execute_result":
            self.left_running = psutil.Process(self.km.provisioner.pid).children(recursive=True)
        return super().process_message(msg, cell, cell_index)


@pytest.fixture
def executed(tmp_path):
    notebook = nbformat.read(FILE, as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(FINDINGS, id="findings"))
    ours = ("RAY_", "POLARS_", "PEERGRID_", "PYTEST_")
    environment = {name: text for name, text in os.environ.items() if not name.startswith(ours)}
    # The path of a socket must be short.
    with TemporaryDirectory(dir="/tmp") as short:
        kernel = AsyncKernelManager(transport="ipc", ip=f"{short}/kernel")
        client = Client(notebook, kernel, timeout=600)
        client.execute(cwd=tmp_path, env=environment | {"IPYTHONDIR": short}, cleanup_kc=True)
    return client


def test_the_example_notebook_sweeps_its_protocol_under_real_kills(executed, tmp_path):
    outputs = {cell.id: cell.get("outputs", []) for cell in executed.nb.cells}
    runs = outputs["findings"][0].data["application/json"]
    assert [(run["real_kills"], run["ran_share"]) for run in runs] == [(1, 1)] * 4
    by_variant = {(run["grid.policy"], run["fault.duration"]): run for run in runs}
    waits = {variant: run["mean_wait"] for variant, run in by_variant.items()}
    # These are the claims of the notebook's last cell.
    assert waits["sender", "4h"] > 10 * waits["sender", "10m"]
    assert waits["Widen", "4h"] < 2 * waits["sender", "10m"] < 4 * waits["Widen", "10m"]
    messages = by_variant["Widen", "4h"]["messages"] / by_variant["sender", "4h"]["messages"]
    assert 1.05 < messages < 1.2

    (figure,) = (output.data for output in outputs["figure"])
    assert figure[CHART]["title"]["text"].startswith("Asking further away")
    assert len(figure[CHART]["datasets"]["variants"]) == 4
    assert b64decode(figure["image/png"]).startswith(b"\x89PNG")
    assert "frame of 200 rows" in outputs["scenario"][-1].data["text/html"]
    assert "The audit passed" in outputs["run"][-1].data["text/html"]

    # The bar moved, and then nothing was left: no bar, no warning, no process and no file.
    assert any('<progress value="0" max="4"' in update for update in executed.updates)
    assert any(f'value="{done}" max="4"' in "".join(executed.updates) for done in (1, 2, 3))
    others = [one for own in outputs.values() for one in own if one.output_type != "execute_result"]
    assert [one for one in others if "data" not in one or any(one.data.values())] == []
    assert executed.left_running == []
    assert list(tmp_path.iterdir()) == []
