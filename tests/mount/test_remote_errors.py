"""`settlefs errors` for a sink with a destination."""

import json

from harness import TEMPLATE, run, wait_for
from stores import LocalStore, Remote

BY_SERVICE = {TEMPLATE: 'ev/${record:value("/service")}/'}


def listed(fs):
    groups = map(json.loads, run("settlefs", "errors", "--json", fs.path).stdout.splitlines())
    return [(g["origin"], g["records"], g["open_files"], g["files"]) for g in groups]


def test_what_is_set_aside_is_listed_from_the_spool_to_its_removal_at_the_store(fs):
    remote = Remote(fs, store := LocalStore(fs))
    store.stop()
    remote.mount(BY_SERVICE).shell("""printf '{"service": "a"}\\n{}\\n{}\\n' >> sink/app.json""")
    assert listed(fs) == [("app.json", 2, 1, [])]
    run("settlefs", "flush", "--timeout=0.1s", fs.path, status=1)
    queued = wait_for(lambda: (found := listed(fs))[0][3] and found)
    store.start()
    fs.flush()
    (path,) = [path for path in remote.files() if path.startswith("errors/")]
    assert queued == listed(fs) == [("app.json", 2, 0, [f"{remote.destination}/{path}"])]
    fs.unmount()
    store.stop()
    assert listed(remote.mount(BY_SERVICE)) == queued
    store.start()
    assert "/service" in run("settlefs", "errors", fs.path).stdout
    (store.root / remote.folder / path).unlink()
    wait_for(lambda: listed(fs) == [])
