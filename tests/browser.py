"""Opens reports in Chromium, in frames of a given width, and reports what a reader would see."""

import json
import os
import re
import shutil
import subprocess
from html import unescape
from pathlib import Path

import pytest


def in_chromium(path, more=""):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("needs Chromium")
    path.write_text(path.read_text() + more)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    quiet += ["--no-first-run", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [browser, "--headless", "--disable-gpu", *quiet, "--virtual-time-budget=60000"]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    command += [f"--user-data-dir={path.parent / 'profile'}", "--dump-dom", path.as_uri()]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout


def visit(folder, pages, script):
    """What the script returns. It can use browser.js, whose `load` takes the pages' names."""
    texts = json.dumps({name: path.read_text() for name, path in pages.items()})
    texts = texts.replace("<", "\\u003c")
    (path := folder / "visit.html").write_text(
        f"""<meta charset="utf-8"><body><script>
        const PAGES = {texts};
        {Path(__file__).with_suffix(".js").read_text()}
        (async () => {{ {script} }})().catch((e) => ({{ error: e.stack }})).then((seen) => {{
          document.body.replaceChildren(document.createElement("pre"));
          document.body.firstChild.textContent = JSON.stringify(seen);
        }});
        </script>"""
    )
    seen = json.loads(unescape(re.search(r"(?s)<pre>(.*)</pre>", in_chromium(path))[1]))
    assert "error" not in seen, seen["error"]
    return seen
