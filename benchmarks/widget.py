"""How soon pictures appear, in JupyterLab in Chromium, beside 20 ms training steps."""

import shutil
import statistics

from playwright.sync_api import sync_playwright

from tests.browser.jupyter import CHROMIUM_ARGUMENTS, Notebook
from tests.browser.proxy import Proxy

SET_UP = (
    "import actiscope, digits, time, torch\ndigits.train(digits.cnn(), steps=1)\nprint('ready')"
)
TRAIN = """
model = digits.cnn()
scope = actiscope.watch(model)
print(time.time())
digits.train(model, computes=True)
"""
# Resolves when the first figures, and so the first picture, are on the page.
FIRST_PICTURE = """() => { window.firstPicture = new Promise(done => {
    const watcher = new MutationObserver(() => {
        if (!document.querySelector(".actiscope-tile")) return;
        watcher.disconnect();
        done(Date.now() / 1000);
    });
    watcher.observe(document.body, {childList: true, subtree: true});
})}"""


def measure(server):
    proxy = Proxy(server.port)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_ARGUMENTS
        )
        for kernel, port in (
            ("ipykernel7", None),
            ("ipykernel6", None),
            ("ipykernel7", proxy.port),
        ):
            with browser.new_page(viewport={"width": 1420, "height": 1000}) as page:
                name = server.write_notebook([SET_UP, TRAIN], kernel)
                notebook = Notebook(page, server, name, port=port)
                notebook.run(0)
                notebook.printed(0)
                page.evaluate(FIRST_PICTURE)
                notebook.run(1)
                first = page.evaluate("window.firstPicture") - float(notebook.printed(1))
                if port:
                    proxy.throttle(2e6, 0.15)
                    where = "2 Mbit/s, 150 ms each way"
                else:
                    where = kernel.replace("kernel", "kernel ")
                    yield f"First pass to first picture, {where}", f"{first:.2f} s"
                yield from streaming(notebook, where)
            server.end_kernels()
    proxy.close()


def streaming(notebook, where):
    scope = notebook.scope().reveal()
    for state, wait in (("just after a choice", 4000), ("30 s later", 19_000)):
        scope.pick("Layer", "conv2")
        notebook.page.wait_for_timeout(wait)
        rates = []
        for _ in range(5):
            rates.append(float(scope.part("rate").inner_text().split()[0]))
            notebook.page.wait_for_timeout(2000)
        result = f"{statistics.median(rates):g} fps median, {min(rates):g} worst of {len(rates)}"
        yield f"Shown by Chromium, {where}, {state}", result
    times = []
    for layer in ["relu", "conv2", "flatten", "scores", "conv1"] * 4:
        times.append(1000 * scope.seconds_to_show(layer))
        notebook.page.wait_for_timeout(700)
    result = f"{statistics.median(times):.0f} ms median, {max(times):.0f} ms worst of {len(times)}"
    yield f"Dropdown to new picture, {where}", result
