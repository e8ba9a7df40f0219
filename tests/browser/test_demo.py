import sys
from pathlib import Path

from tests.browser.jupyter import Notebook, Server


def test_the_demo_opens_the_quick_start_and_it_runs(browser, tmp_path):
    server = Server(tmp_path, [Path(sys.executable).with_name("actiscope"), "demo"])
    try:
        with browser.new_page(viewport={"width": 1300, "height": 1900}) as page:
            notebook = Notebook(page, server, None)
            assert "actiscope quick start" in notebook.cells()[0]["source"]
            notebook.run_all()
            notebook.scope().wait_for_picture().wait_for_motion()
    finally:
        server.close()
