"""Each reader answers a damaged or crafted file with a result or an InputError, and nothing else.

The files on formulas, ONNX and VNN-LIB have such a test beside their generators.
"""

import gzip
import json
import random
import sys
import zipfile
from contextlib import suppress
from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from PIL import Image

import certtrain
from certtrain import InputError
from certtrain.cli.app import launch
from certtrain.data import idx, load_split, npz, table
from certtrain.formats import checkpoint, dimacs, instances
from certtrain.spec import read_property, yaml_file
from tests.formats.test_pickled_tensors import save_unzipped
from tests.networks import seeds

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of Pillow and torch, on damage
STORED = Path(__file__).parent / "formats" / "format_1.ckpt"
PIECES = [
    *(bytes([byte]) for byte in b"\0\x01\x7f\xff\t\n\r \"'#%&*,-.019:;?[]{|}~e"),
    *(b"", b"", b"${", b"!!int ", b"\n- ", b"\n  ", b"[[0],", b"null", b".nan", b"1e999"),
    *(b"9" * 5000, "\u2028".encode(), "\u0663".encode()),
]
TEXTS = {
    "data.csv": 'Pets\nwidth,height,kind\n1.5,2,cat\n-3,0.25,"dog"\n4,1e2,cat\n',
    "numbers.csv": "1,5;2;0\n-3;0,25;1\n4;1e2;2\n",
    "ball.yaml": "formula: y[0] > a[1]\na: [1, 0.5]\nregion:\n  eps: [2/255]\n  clip: [0, 1]\n",
    "box.yaml": "name: box\nformula: |\n  y[0] > 0\nregion: {lower: [0, -1], upper: 1}\n",
    "rules.cnf": "c 1 cat\nc 3 pet\np cnf 3 2\n-1 3 0\n-1 -2 0\n",
    "list.txt": "onnx,vnnlib,seconds\na.onnx,p.vnnlib,116\na.onnx,p.vnnlib,0.5\n",
}
PIXELS, LABELS = np.arange(60, dtype=np.uint8).reshape(3, 4, 5), np.uint8([0, 1, 1])


def damaged(contents, seed):
    rng, contents = random.Random(seed), bytearray(contents)
    for _ in range(rng.randint(1, 3)):
        start, piece = rng.randint(0, len(contents)), rng.choice(PIECES)
        contents[start : start + rng.choice([0, 1, len(piece), len(piece), 9])] = piece
    return bytes(contents)


def read(path):
    if path.suffix in (".csv", ".npz"):
        return load_split({"name": path.suffix[1:], "path": path}, "train").describe()
    if path.suffix == ".yaml":
        return read_property(path, {"eps": 0})
    if path.suffix == ".cnf":
        return certtrain.Rules.from_dimacs(path).count()
    return instances.read_instances(path)


def written(save, *arguments, **options):
    save(buffer := BytesIO(), *arguments, **options)
    return buffer.getvalue()


def rezipped(path, contents, name, change):
    """With a right checksum, so that the damage reaches the reader behind zipfile."""
    with zipfile.ZipFile(BytesIO(contents)) as old, zipfile.ZipFile(path, "w") as new:
        for member in old.namelist():
            own = old.read(member)
            new.writestr(member, change(own) if member.endswith(name) else own)


@cache
def arrays():
    return written(np.savez_compressed, x_train=PIXELS, y_train=LABELS.astype(str), x_test=PIXELS)


def idx_of(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


@pytest.mark.parametrize("name", TEXTS)
@given(seeds)
def test_damaged_text(tmp_path, name, seed):
    for listed in ("a.onnx", "p.vnnlib"):
        (tmp_path / listed).touch()
    (tmp_path / name).write_bytes(damaged(TEXTS[name].encode(), seed))
    try:
        read(tmp_path / name)
    except InputError as error:
        assert name in str(error) or name.endswith((".yaml", ".cnf"))


@given(seeds)
def test_a_damaged_npz_is_never_read_as_other_data(tmp_path, seed):
    (path := tmp_path / "d.npz").write_bytes(damaged(arrays(), seed))
    with suppress(InputError):
        samples = load_split({"name": "npz", "path": path}, "train")
        assert (255 * samples.x).round().flatten().tolist() == [*range(60)]


@given(seeds)
def test_damaged_arrays_in_a_whole_npz(tmp_path, seed):
    name = ("x_train.npy", "y_train.npy", "x_test.npy")[seed % 3]
    rezipped(tmp_path / "d.npz", arrays(), name, lambda own: damaged(own, seed))
    try:
        read(tmp_path / "d.npz")
    except InputError as error:
        assert "d.npz" in str(error)


@given(seeds)
def test_damaged_idx(tmp_path, seed):
    packed = gzip.compress(idx_of(PIXELS), mtime=0)
    images = damaged(packed, seed) if seed % 2 else gzip.compress(damaged(idx_of(PIXELS), seed))
    (tmp_path / "t10k-images-idx3-ubyte.gz").write_bytes(images)
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(idx_of(LABELS))
    with suppress(InputError):
        assert idx.read_idx_split(tmp_path, "test").x.shape == (3, 1, 4, 5)


@given(seeds)
def test_damaged_pictures(tmp_path, seed):
    kind = ("PNG", "JPEG", "BMP", "GIF", "TIFF")[seed % 5]
    (path := tmp_path / "test/a/1.png").parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(damaged(written(Image.fromarray(PIXELS[0]).save, kind), seed))
    try:
        load_split({"name": "image_folder", "path": tmp_path, "size": 2}, "test")
    except InputError as error:
        assert "1.png" in str(error)


@given(seeds)
def test_a_damaged_checkpoint_is_never_read_as_another_network(tmp_path, seed):
    (path := tmp_path / "a.ckpt").write_bytes(damaged(STORED.read_bytes(), seed))
    with suppress(InputError):
        found, stored = (certtrain.load(each).state_dict() for each in (path, STORED))
        torch.testing.assert_close(found, stored, rtol=0, atol=0)


@given(seeds)
def test_damaged_weights_in_torchs_older_form(tmp_path, seed):
    model = torch.nn.Linear(2, 3)
    contents = written(lambda file: save_unzipped(model.state_dict(), file))
    (path := tmp_path / "w.pth").write_bytes(damaged(contents, seed))
    try:
        checkpoint.load_weights(model, path)
    except InputError as error:
        assert "w.pth" in str(error)


@given(seeds)
def test_a_checkpoint_with_a_damaged_graph_runs_or_is_refused(tmp_path, seed):
    rng, contents = random.Random(seed), torch.load(STORED, weights_only=True)
    node = rng.choice(contents[checkpoint.ENTRY]["graph"])
    holder = rng.choice([node, node["fields"] or node])
    wrong = [None, "add", "input", -1, (), (9,), (0, 0), (2**40,), {}, torch.ones(2, 2)]
    holder[rng.choice(list(holder))] = rng.choice(wrong)
    torch.save(contents, tmp_path / "a.ckpt")
    with suppress(InputError):
        model = certtrain.load(tmp_path / "a.ckpt")
        assert model(torch.zeros(2, 1, 8, 8)).shape == (2, 10)


@pytest.mark.parametrize(
    ("module", "limit", "name"),
    [
        (table, "MAX_BYTES", "data.csv"),
        (yaml_file, "MAX_BYTES", "ball.yaml"),
        (dimacs, "MAX_BYTES", "rules.cnf"),
        (instances, "MAX_BYTES", "list.txt"),
        (npz, "MAX_BYTES", "d.npz"),
    ],
)
def test_files_past_their_limit(tmp_path, monkeypatch, module, limit, name):
    monkeypatch.setattr(module, limit, 20)
    (tmp_path / name).write_bytes(TEXTS[name].encode() if name in TEXTS else arrays())
    with pytest.raises(InputError, match="the limit of"):
        read(tmp_path / name)


def test_archives_are_limited_by_their_unpacked_size(tmp_path, monkeypatch):
    for kind in ("images-idx3", "labels-idx1"):
        (tmp_path / f"t10k-{kind}-ubyte.gz").write_bytes(gzip.compress(bytes(10**5)))
    with zipfile.ZipFile(tmp_path / "a.ckpt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/data.pkl", bytes(10**5))
    for module in (idx, checkpoint):
        monkeypatch.setattr(module, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="the limit of"):
        idx.read_idx_split(tmp_path, "test")
    with pytest.raises(InputError, match="the limit of"):
        certtrain.load(tmp_path / "a.ckpt")


def crafted(path, change):
    contents = torch.load(STORED, weights_only=True)
    change(contents[checkpoint.ENTRY])
    torch.save(contents, path)
    return path


def test_a_checkpoint_cannot_unfold_without_end(tmp_path):
    wide, looped = [[[0] * 1000] * 1000] * 1000, []
    looped.append(looped)
    view = {"offset": torch.zeros(1).expand(2**20, 2**20)}
    for change in (
        lambda stored: stored["config"]["property"].update(group=wide),
        lambda stored: stored["config"]["property"].update(group=looped),
        lambda stored: stored["graph"][1].update(op="shift", fields=view),
    ):
        with pytest.raises(InputError, match=r"past the limit|larger than the file"):
            certtrain.load(crafted(tmp_path / "a.ckpt", change))


def test_a_checkpoints_config_is_neither_built_nor_interpolated(tmp_path, monkeypatch):
    payload = {"_target_": "os.mkdir", "_args_": [str(tmp_path / "ran")]}

    def plant(stored):
        stored["config"].update(payload, model=payload, attack=payload, optimizer=payload)
        stored["config"]["data"].update(payload, normalize=payload, limit="${oc.env:PLANTED}")
        stored["config"]["property"]["name"] = "${oc.env:PLANTED}"

    path, out = crafted(tmp_path / "a.ckpt", plant), tmp_path / "out"
    monkeypatch.setenv("PLANTED", "was resolved")
    arguments = f"checkpoint={path}", f"output_dir={out}", "limit=1", "method=ibp", "attack=null"
    monkeypatch.setattr(sys, "argv", ["certify", *arguments])
    launch("certify")
    report = (out / "report.json").read_text()
    assert json.loads(report)["samples"] == 1 and "${oc.env:PLANTED}" in report
    assert "was resolved" not in report + (out / "certify.yaml").read_text()
    assert not (tmp_path / "ran").exists()


def test_arrays_properties_and_formulas_run_no_code(tmp_path):
    marker = str(tmp_path / "ran")

    class Payload:
        def __reduce__(self):
            return open, (marker, "w")

    np.savez(tmp_path / "d.npz", x_train=PIXELS, y_train=np.array([Payload()] * 3))
    (tmp_path / "p.yaml").write_text(f"formula: !!python/object/apply:os.mkdir [{marker}]")
    for attempt in (
        lambda: read(tmp_path / "d.npz"),
        lambda: read(tmp_path / "p.yaml"),
        lambda: certtrain.holds(f"y[0] > __import__('os').mkdir({marker!r})", y=torch.ones(1, 1)),
        lambda: certtrain.Rules.from_formula(f"a or open({marker!r}, 'w')", ["a"]),
    ):
        with pytest.raises(InputError):
            attempt()
    assert not Path(marker).exists()
