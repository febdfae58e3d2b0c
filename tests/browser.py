"""Open a bundle's web client in headless Chromium, from a server on this machine."""

import contextlib
import functools
import html
import http.server
import json
import os
import queue
import re
import shutil
import signal
import subprocess
import threading

# Chooses the files as a user would, and posts what the page then shows, with what `prepare` made of each.
DRIVER = """<script>
const post = (result) => fetch("/", {method: "POST", body: JSON.stringify(result)});
onerror = (message) => post({error: message});
onunhandledrejection = ({reason}) => post({error: String(reason)});
(async ([names, lines]) => {
  const chosen = new DataTransfer(), prepared = [], page = document.querySelector("pre");
  for (const name of names) chosen.items.add(new File([await (await fetch(name)).blob()], name));
  for (const file of chosen.files) prepared.push(await (await prepare(file)).array());
  new MutationObserver(() => {
    const shown = page.textContent.trim().split("\\n");
    if (shown.length === lines) post({shown, prepared, backend: tf.getBackend()});
  }).observe(page, {childList: true});
  const input = document.querySelector("input");
  if (input) Object.assign(input, {files: chosen.files}).dispatchEvent(new Event("change"));
})(ARGUMENTS);
</script>"""
FLAGS = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
FLAGS += " --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server"


def client_in(bundle):
    [source] = re.findall(r'id="client-tfjs".*?<pre.*?>(.*?)</pre>', (bundle / "report.html").read_text("utf-8"), re.S)
    return html.unescape(source)


def opened(chromium, library, bundle, page, folder, images=(), lines=None):
    """Gives the page's first `lines`, by default one for each image. The library is served in the place of its URL."""
    site = shutil.copytree(bundle, folder / "site")
    for path in (library, *images):
        shutil.copy(path, site)
    page, count = re.subn(r'https://[^"]*', library.name, page)
    assert count == 1 and "://" not in page
    arguments = json.dumps([[path.name for path in images], lines or len(images)])
    (site / "index.html").write_text(page + DRIVER.replace("ARGUMENTS", arguments), "utf-8")
    results = queue.Queue()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_POST(self):
            results.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_error(410)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = [*FLAGS.split(), "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        flags += [f"--user-data-dir={folder / 'profile'}", *["--no-sandbox"] * (os.geteuid() == 0)]
        url = f"http://127.0.0.1:{server.server_port}/"
        browser = subprocess.Popen([chromium, *flags, url], stderr=subprocess.DEVNULL, start_new_session=True)
        try:
            result = results.get(timeout=120)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(browser.pid, signal.SIGKILL)
            browser.wait()
            server.shutdown()
    assert "error" not in result, result
    return result
