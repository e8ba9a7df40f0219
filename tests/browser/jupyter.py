"""A real Jupyter server, and a notebook page in a real browser."""

import contextlib
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import nbformat
import numpy as np
import PIL.Image
from playwright.sync_api import expect

from tests.support import eventually

# `make` puts these beside the environment's own ipykernel 7.
OLDER_KERNELS = {name: Path(sys.prefix) / name for name in ("ipykernel6", "colab")}
CHROMIUM_ARGUMENTS = ["--no-sandbox", "--disable-background-networking", "--disable-gpu"]
_FOLDERS = (
    "JUPYTER_DATA_DIR",
    "JUPYTER_CONFIG_DIR",
    "JUPYTER_RUNTIME_DIR",
    "JUPYTERLAB_SETTINGS_DIR",
    "JUPYTERLAB_WORKSPACES_DIR",
    "IPYTHONDIR",
)
_IN_OPTIONS = ("View", "Order", "Subtract", "Colours", "Scale")
KERNEL = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"
# Notes what Web Audio is given to play.
OVERHEAR = """() => {
    const start = AudioBufferSourceNode.prototype.start;
    AudioBufferSourceNode.prototype.start = function () {
        const channels = [...Array(this.buffer.numberOfChannels).keys()];
        const samples = channels.map(channel => [...this.buffer.getChannelData(channel)]);
        window.heard = [this.buffer.sampleRate, samples];
        start.call(this);
    };
}"""

expect.set_options(timeout=30_000)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    """Default settings, in folders of its own."""

    def __init__(self, home, command=(sys.executable, "-m", "jupyterlab", "--allow-root")):
        self.folder = home / "notebooks"
        self.folder.mkdir()
        shutil.copy(Path(__file__).with_name("digits.py"), self.folder)
        self.port, self.token = free_port(), secrets.token_hex(16)
        environment = os.environ | {name: str(home / name) for name in _FOLDERS}
        older = {name: {"PYTHONPATH": str(folder)} for name, folder in OLDER_KERNELS.items()}
        for name, extra in {"ipykernel7": {}, **older}.items():
            kernel = home / "JUPYTER_DATA_DIR" / "kernels" / name
            kernel.mkdir(parents=True)
            argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
            spec = {"argv": argv, "display_name": "Python 3", "language": "python", "env": extra}
            (kernel / "kernel.json").write_text(json.dumps(spec))
        settings = home / "JUPYTERLAB_SETTINGS_DIR" / "@jupyterlab" / "apputils-extension"
        settings.mkdir(parents=True)
        (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
        self.saved_theme = settings / "themes.jupyterlab-settings"
        options = [
            "--no-browser",
            "--ip=127.0.0.1",
            f"--port={self.port}",
            "--ServerApp.port_retries=0",
            "--LabApp.expose_app_in_browser=True",
            "--JupyterNotebookApp.expose_app_in_browser=True",
            "--LabApp.news_url=None",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
            "--LabApp.extension_manager=readonly",
        ]
        with (home / "server.log").open("w") as log:
            self._process = subprocess.Popen(
                [*command, *options],
                cwd=self.folder,
                env=environment | {"JUPYTER_TOKEN": self.token},
                stdout=log,
                stderr=log,
            )
        eventually(self._is_up, timeout=90)

    def api(self, path, method="GET", body=None):
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}/api/{path}",
            body and json.dumps(body).encode(),
            {"Authorization": f"token {self.token}"},
            method=method,
        )
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=60) as response:
            return json.loads(response.read() or "null")

    def write_notebook(self, cells, kernel="ipykernel7"):
        name = f"n{secrets.token_hex(4)}.ipynb"
        notebook = nbformat.v4.new_notebook(
            cells=[nbformat.v4.new_code_cell(cell.strip()) for cell in cells],
            metadata={"kernelspec": {"name": kernel, "display_name": "Python 3"}},
        )
        nbformat.write(notebook, self.folder / name)
        return name

    def end_kernels(self):
        def are_gone():
            for kernel in self.api("kernels"):
                # The server fails at this while it is restarting one that was killed.
                with contextlib.suppress(urllib.error.HTTPError):
                    self.api(f"kernels/{kernel['id']}", "DELETE")
            return not self.api("kernels")

        eventually(are_gone)

    def close(self):
        self._process.terminate()
        self._process.wait(60)

    def _is_up(self):
        assert self._process.poll() is None, "the server ended; see server.log"
        with contextlib.suppress(OSError):
            return self.api("status")


class Notebook:
    def __init__(self, page, server, name, *, app="lab", port=None):
        self.page, self.folder = page, server.folder
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(error.stack or error.message))
        path = f"lab/workspaces/{secrets.token_hex(4)}/tree" if app == "lab" else "notebooks"
        path = f"{path}/{name}" if name else ""  # with no name, wherever the server leads
        page.goto(f"http://127.0.0.1:{port or server.port}/{path}?token={server.token}")
        ready = f"window.{KERNEL.replace('.', '?.')}?.status === 'idle'"
        page.wait_for_function(ready, timeout=120_000)

    def command(self, name, **arguments):
        """Does not wait for it to finish."""
        self.page.evaluate("([n, a]) => { jupyterapp.commands.execute(n, a) }", [name, arguments])

    def set_theme(self, theme):
        self.command("apputils:change-theme", theme=f"JupyterLab {theme}")
        expect(self.page.locator("body")).to_have_attribute(
            "data-jp-theme-name", f"JupyterLab {theme}"
        )
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def activate(self, cell):
        self.page.evaluate(f"jupyterapp.shell.currentWidget.content.activeCellIndex = {cell}")

    def run(self, cell):
        self.activate(cell)
        self.command("notebook:run-cell")

    def run_all(self):
        self.command("notebook:run-all-cells")

    def save(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.context.save()")

    def cells(self):
        return self.page.evaluate("jupyterapp.shell.currentWidget.model.toJSON()")["cells"]

    def text(self, cell):
        """What a cell printed, returned or raised."""
        parts = (
            output.get("text") or output.get("ename") or output["data"]["text/plain"]
            for output in self.cells()[cell]["outputs"]
            if "application/vnd.jupyter.widget-view+json" not in output.get("data", {})
            and "actiscope-preview" not in "".join(output.get("data", {}).get("text/html", ""))
        )
        return "".join(map("".join, parts))

    def printed(self, cell):
        return eventually(lambda: self.text(cell), timeout=120)

    def stop_training(self):
        (self.folder / "stop").touch()
        eventually(lambda: self.status() == "idle" and (self.folder / "conv2.pt").exists())

    def status(self):
        return self.page.evaluate(f"{KERNEL}.status")

    def scope(self, position=0):
        return Widget(self.page.locator(".actiscope").nth(position))


class Widget:
    def __init__(self, root):
        self.root, self.page = root, root.page
        self.image = root.locator("img")

    def part(self, name):
        return self.root.locator(f".actiscope-{name}").first

    def statistic(self, name):
        return self.root.locator(f"[data-name={name}] .actiscope-number")

    def dropdown(self, label):
        return self.root.get_by_label(label, exact=True)

    def pick(self, label, option):
        with self.options(is_needed=label in _IN_OPTIONS or label.endswith(" axis")):
            self.dropdown(label).select_option(option)

    @contextlib.contextmanager
    def options(self, *, is_needed=True):
        """With the panel of view options open."""
        if is_needed:
            self.press("View options")
        yield self.part("options-panel")
        if is_needed:
            self.part("options").press("Escape")

    def reveal(self):
        self.root.wait_for(timeout=120_000)
        self.root.evaluate("box => box.scrollIntoView({block: 'center'})")
        return self

    def row(self, layer):
        return self.root.locator(f"[data-tap={json.dumps(layer)}]")

    def drag_time(self, share):
        """Drags from the end of the loss to this share of its width."""
        box = self.dropdown("Time").bounding_box()
        y = box["y"] + 0.8 * box["height"]
        self.page.mouse.move(box["x"] + 0.98 * box["width"], y)
        self.page.mouse.down()
        self.page.mouse.move(box["x"] + share * box["width"], y, steps=4)
        self.page.mouse.up()

    def press(self, name):
        self.root.get_by_role("button", name=name, exact=True).first.click()

    def wait_for_picture(self):
        self.reveal()
        expect(self.statistic("dtype")).not_to_have_text("–", timeout=120_000)
        return self

    def wait_for_motion(self, frames=5):
        """Until that many different pictures, of different passes, have been on screen."""
        passes, pictures = set(), set()

        def enough():
            passes.add(self.part("pass-label").inner_text())
            pictures.add(self.pixels())
            return min(len(passes), len(pictures)) >= frames

        eventually(enough)

    def pixels(self):
        return self.image.evaluate(
            """image => {
                const canvas = document.createElement("canvas");
                [canvas.width, canvas.height] = [240, 100];
                canvas.getContext("2d").drawImage(image, 0, 0, 240, 100);
                return canvas.toDataURL();
            }"""
        )

    def all_pixels(self):
        address = self.image.evaluate(
            """image => {
                const canvas = document.createElement("canvas");
                [canvas.width, canvas.height] = [image.naturalWidth, image.naturalHeight];
                canvas.getContext("2d").drawImage(image, 0, 0);
                return canvas.toDataURL();
            }"""
        )
        with urllib.request.urlopen(address) as png:
            return np.array(PIL.Image.open(png).convert("RGB"))

    def point_at(self, across, down):
        box = self.image.bounding_box()
        self.page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"])

    def hovered(self):
        """The pass, the index and the value, read at one instant."""
        expect(self.part("tip")).to_be_visible()
        when, index, value = self.root.evaluate(
            """box => ["pass-label", "index", "value"].map(
                name => box.querySelector(`.actiscope-${name}`).textContent)"""
        )
        return int(when.split("pass ")[1].replace(",", "")), json.loads(index), value

    def seconds_to_show(self, layer):
        """From the dropdown's change to that layer's picture, on the page's own clock."""
        return self.root.evaluate(
            """(box, layer) => new Promise(done => {
                const name = box.querySelector(".actiscope-name");
                const start = performance.now();
                new MutationObserver(() => {
                    if (name.textContent === layer) done((performance.now() - start) / 1000);
                }).observe(name, {childList: true, characterData: true, subtree: true});
                setTimeout(done, 30000, Infinity);
                const select = box.querySelector("select");
                select.value = layer;
                select.dispatchEvent(new Event("change", {bubbles: true}));
            })""",
            layer,
        )
