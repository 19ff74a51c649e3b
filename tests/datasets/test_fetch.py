import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pandas as pd
import pytest
import rdata
from numpy.testing import assert_array_equal

from sklgp.datasets import _satellite, fetch_satellite_temps


@pytest.fixture
def served(tmp_path, monkeypatch):
    """Serve a small file of the real one's layout on loopback."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    table = {
        "Lon": [1.0, 2, 3, 4],
        "Lat": [5.0, 6, 7, 8],
        "MaskTemp": [40, np.nan, np.nan, 43],
        "TrueTemp": [40, 41, np.nan, 43],
    }
    rdata.write_rda(tmp_path / "temps.RData", {"all.sat.temps": pd.DataFrame(table)})
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield {
        "url": f"http://127.0.0.1:{server.server_port}/temps.RData",
        "data_home": tmp_path / "cache",
    }
    server.shutdown()
    server.server_close()


def test_download_split_and_cache(served, tmp_path, monkeypatch):
    source = tmp_path / "temps.RData"
    monkeypatch.setattr(_satellite, "_SHA256", hashlib.sha256(source.read_bytes()).hexdigest())
    data = fetch_satellite_temps(**served)
    assert_array_equal(np.c_[data.X_train, data.y_train], [[1, 5, 40], [4, 8, 43]])
    assert_array_equal(np.c_[data.X_test, data.y_test], [[2, 6, 41]])
    source.unlink()
    assert_array_equal(fetch_satellite_temps(**served).y_test, [41])


def test_another_file_is_refused(served):
    with pytest.raises(ValueError, match="SHA256"):
        fetch_satellite_temps(**served)
