"""Installing published models, from a server on this computer and from folders."""

import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from birdnd.errors import InputError
from birdnd.pretrained import fetching
from birdnd.pretrained.catalogue import PUBLISHED, Download
from birdnd.pretrained.home import home
from birdnd.pretrained.installing import installed
from birdnd.runtime import open_session
from tests import small_birdnet
from tests.small_birdnet import SPECIES, birdnet_files, write_birdnet, write_files, zipped

ZIP = "BirdNET_v2.4_tflite.zip"
ANALYZER = {
    "audio-model.tflite": "V2.4/BirdNET_GLOBAL_6K_V2.4_Model_FP32.tflite",
    "labels/en_us.txt": "V2.4/BirdNET_GLOBAL_6K_V2.4_Labels.txt",
    "meta-model.tflite": "V2.4/BirdNET_GLOBAL_6K_V2.4_MData_Model_V2_FP16.tflite",
}
PIECE = 256
IN_ANOTHER_PROCESS = f"""
import json, sys
from birdnd.pretrained import catalogue, installing
facts = json.loads(sys.argv[1])
facts["downloads"] = [catalogue.Download(**each) for each in facts["downloads"]]
catalogue.PUBLISHED["birdnet"] = catalogue.Published(**facts)
if sys.argv[2:]:
    from birdnd.pretrained import fetching
    fetching.PIECE_BYTES = {PIECE}
installing.installed("birdnet")
print(*sys.modules)
"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        content = server.files.get(self.path[1:])
        if content is None:
            self.send_error(404)
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.resumes else 0
        server.starts.append(start)
        self.send_response(206 if start else 200)
        if server.tells_length:
            self.send_header("Content-Length", len(content) - start)
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(content[start:][: server.cuts.pop(0) if server.cuts else None])
        server.may_close.wait(20)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """`cuts` are the numbers of bytes after which its next replies break off."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.files = small_birdnet.publish(monkeypatch, server.address)
        server.starts, server.cuts, server.resumes, server.tells_length = [], [], True, True
        server.may_close = threading.Event()
        server.may_close.set()
        monkeypatch.setenv("BIRDND_HOME", str(tmp_path / "home"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(fetching, "PIECE_BYTES", PIECE)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.may_close.set()
        server.shutdown()


def another_process(*more):
    facts = json.dumps(asdict(PUBLISHED["birdnet"]))
    command = [sys.executable, "-c", IN_ANOTHER_PROCESS, facts, *more]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def kept():
    return {path.name for path in home().rglob("*") if path.is_file() and path.suffix != ".lock"}


def without(name):
    return {each: content for each, content in birdnet_files().items() if each != name}


@pytest.mark.parametrize("name", ["birdnet", "birdnet3"])
def test_first_use_installs_once_and_says_the_licence(name, server, capsys, birdnd):
    model = installed(name)
    said = capsys.readouterr().out
    assert "CC BY-NC-SA 4.0" in said and "non-commercial" in said and "build on it" in said
    assert model.labels == SPECIES
    assert (model.ranges is not None) == (name == "birdnet")
    outputs = open_session(str(model.graph), threads=1).get_outputs()
    assert [each.name for each in outputs] == ["embedding", "logits"]
    assert kept() - {"ranges.onnx"} == {"network.onnx", "labels.json", "installed.json"}
    server.files.clear()
    assert installed(name) == model
    assert capsys.readouterr() == ("", "")
    assert "already installed" in birdnd("download", name).out


def test_an_installed_model_needs_no_heavy_import():
    installed("birdnet")
    modules = set(another_process().communicate()[0].split())
    assert "birdnd.pretrained.installing" in modules
    assert not modules & {"torch", "pandas", "onnx", "onnxruntime", "requests", "tflite"}


@pytest.mark.parametrize("form", ["unpacked", "analyzer", "zip", "zip in a folder"])
def test_a_local_copy_installs_the_same_model(form, server, birdnd, monkeypatch, tmp_path):
    files = {
        "unpacked": birdnet_files(),
        "analyzer": {theirs: birdnet_files()[name] for name, theirs in ANALYZER.items()},
    }.get(form, {ZIP: server.files[ZIP], "holiday.zip": b"not one"})
    folder = write_files(Path("modèles, [mai] 2024"), files)
    birdnd("download", "birdnet", f"input={folder / ZIP if form == 'zip' else folder}")
    local = installed("birdnet")
    assert local.ranges and not server.starts
    monkeypatch.setenv("BIRDND_HOME", str(tmp_path / "elsewhere"))
    downloaded = installed("birdnet")
    assert (local.digest, local.labels) == (downloaded.digest, downloaded.labels)
    assert local.graph.read_bytes() == downloaded.graph.read_bytes()


def test_the_preview_installs_from_a_folder(server):
    assert installed("birdnet3", small_birdnet.write_birdnet3(Path("copy"))).labels == SPECIES
    assert not server.starts


@pytest.mark.parametrize("later", [(), ("input=ranges",)])
def test_a_missing_range_model_can_be_added_later(later, server, birdnd):
    write_files(Path("copy"), without("meta-model.tflite"))
    write_files(Path("ranges"), {"meta-model.tflite": birdnet_files()["meta-model.tflite"]})
    assert "no range model" in birdnd("download", "birdnet", "input=copy").err
    assert installed("birdnet").ranges is None and not server.starts
    birdnd("download", "birdnet", *later)
    assert installed("birdnet").ranges


def test_a_range_model_that_does_not_fit_is_left_out(birdnd):
    whole = birdnet_files()["meta-model.tflite"]
    others = [
        b"",
        b"<html>" * 9,
        whole[: len(whole) // 2],
        small_birdnet.ranges(species=7).content(),
    ]
    for content in others:
        write_files(Path("copy"), birdnet_files() | {"meta-model.tflite": content})
        assert "left out" in birdnd("download", "birdnet", "input=copy").err
        assert installed("birdnet").ranges is None


def test_a_list_of_species_in_another_order_is_pointed_out(birdnd):
    labels = write_birdnet(Path("copy")) / "labels" / "en_us.txt"
    labels.write_bytes(b"\xef\xbb\xbf" + b"\r\n".join(sorted(labels.read_bytes().splitlines())))
    assert "wrong names" in birdnd("download", "birdnet", "input=copy").err
    assert set(installed("birdnet").labels) == set(SPECIES)


@pytest.mark.parametrize(
    ("name", "spoil", "remedy"),
    [
        ("audio-model.tflite", lambda x: flipped(x, 999), "unchanged copy"),
        ("audio-model.tflite", lambda x: x[:-1], "unchanged copy"),
        ("labels/en_us.txt", lambda x: x.partition(b"\n")[2], "5 species"),
        ("labels/en_us.txt", lambda x: x.decode().encode("utf-16"), "5 species"),
    ],
)
def test_a_spoiled_copy_is_refused(name, spoil, remedy, birdnd, server):
    write_files(Path("copy"), birdnet_files() | {name: spoil(birdnet_files()[name])})
    said = birdnd("download", "birdnet", "input=copy", status=2).err
    assert remedy in said and server.address in said
    assert not kept()


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("", "`download birdnet`"),
        ("birdnt", "Did you mean birdnet?"),
        ("birdnet out=here", "BIRDND_HOME"),
        ("birdnet input=", "has no value"),
        ("birdnet input=my birds", "in quotes"),
        ("birdnet input=absent", "does not exist"),
        ("birdnet input=cut.zip", "cut short"),
        ("birdnet input=audio-model.tflite", "Give the folder"),
    ],
)
def test_mistakes_get_a_remedy(line, remedy, birdnd, server):
    write_files(Path(), {"cut.zip": server.files[ZIP][:-99], "audio-model.tflite": b""})
    assert remedy in birdnd("download", *line.split(), status=2).err
    assert not server.starts


def test_a_home_that_cannot_be_made_names_the_variable(birdnd):
    home().touch()
    assert "BIRDND_HOME" in birdnd("download", "birdnet", status=2).err


@pytest.mark.parametrize("name", ["network.onnx", "labels.json", "ranges.onnx", "installed.json"])
@pytest.mark.parametrize("deleted", [False, True])
def test_damage_is_noticed_and_download_mends_it(name, deleted, birdnd):
    model = installed("birdnet")
    path = model.graph.with_name(name)
    whole = path.read_bytes()
    path.unlink() if deleted else path.write_bytes(flipped(whole, 0))
    # Without its record, a model is simply not installed yet.
    if (name, deleted) != ("installed.json", True):
        with pytest.raises(InputError, match=f"{name} is missing or damaged.*download birdnet"):
            installed("birdnet")
    birdnd("download", "birdnet")
    assert installed("birdnet") == model and path.read_bytes() == whole


@settings(max_examples=10)
@given(st.lists(st.integers(PIECE, 3000), max_size=4), st.booleans())
def test_a_download_goes_on_after_each_break(server, tmp_path_factory, cuts, tells_length):
    server.cuts, server.starts, server.tells_length = list(cuts), [], tells_length
    folder = tmp_path_factory.mktemp("fetched")
    fetching.fetch(PUBLISHED["birdnet"].downloads[0], folder)
    assert [path.read_bytes() for path in folder.iterdir()] == [server.files[ZIP]]
    assert server.starts == sorted(set(server.starts)) and len(server.starts) == len(cuts) + 1


def test_a_server_that_cannot_resume_starts_again(server):
    server.cuts, server.resumes = [3000], False
    assert installed("birdnet").ranges and server.starts == [0, 0]


@pytest.mark.parametrize("trouble", ["closed", "silent", "gone", "sign-in page"])
def test_without_a_network_it_says_how_to_give_a_folder(trouble, server, birdnd, monkeypatch):
    if trouble == "closed":
        server.shutdown()
        server.socket.close()
    elif trouble == "silent":
        monkeypatch.setattr(fetching, "TIMEOUT_S", 0.05)
        server.cuts = [0]
        server.may_close.clear()
    else:
        server.files = {} if trouble == "gone" else {ZIP: b"<html>Sign in</html>"}
    said = birdnd("download", "birdnet", status=2).err
    assert "birdnd download birdnet input=FOLDER" in said and f"{server.address}/{ZIP}" in said
    assert "installed.json" not in kept()


@pytest.mark.parametrize("name", ["birdnet", "birdnet3"])
def test_a_changed_download_is_thrown_away(name, server, birdnd):
    whole = server.files
    server.files = {each: flipped(content, 99) for each, content in whole.items()}
    assert "makers published" in birdnd("download", name, status=2).err
    assert not kept()
    server.files = whole
    assert installed(name).labels == SPECIES


def test_another_network_in_a_sound_zip_is_refused(server, birdnd):
    network = flipped(birdnet_files()["audio-model.tflite"], 999)
    server.files[ZIP] = zipped(birdnet_files() | {"audio-model.tflite": network})
    assert "makers published" in birdnd("download", "birdnet", status=2).err
    assert not kept()


def test_a_reply_that_runs_on_is_cut_off(server, tmp_path):
    server.tells_length = False
    with pytest.raises(fetching.NotFetched):
        fetching.fetch(Download(f"{server.address}/{ZIP}", 1000), tmp_path / "fetched")
    assert not list((tmp_path / "fetched").iterdir())


def test_a_killed_download_is_taken_up_by_the_process_that_waits(server):
    server.cuts = [len(server.files[ZIP]) - 1]
    server.may_close.clear()
    with another_process("in small pieces") as first, ThreadPoolExecutor(1) as pool:
        try:
            while not any(path.stat().st_size for path in home().rglob("*.unfinished")):
                assert first.poll() is None
                time.sleep(0.01)
            [folder] = home().iterdir()
            second = pool.submit(installed, "birdnet")
            (folder / ".left.part").touch()
            time.sleep(0.05)
            assert server.starts == [0] and not second.done()
        finally:
            first.kill()
            server.may_close.set()
    assert second.result().labels == SPECIES and server.starts[1] > 0
    assert kept() == {"network.onnx", "labels.json", "ranges.onnx", "installed.json"}


def test_two_at_once_download_once(server):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(installed, ["birdnet"] * 2)
    assert first == second and server.starts == [0]
