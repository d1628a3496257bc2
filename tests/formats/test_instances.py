import pytest

from certtrain.errors import InputError
from certtrain.formats.instances import Instance, read_instances, write_instances

CLEAN = "nets/a.onnx,p 1.vnnlib,116\nnets/a.onnx,q.vnnlib,0.5\n"


@pytest.fixture
def read(tmp_path):
    (tmp_path / "nets").mkdir()
    for name in ("nets/a.onnx", "p 1.vnnlib", "q.vnnlib.gz"):
        (tmp_path / name).touch()

    def read(text):
        (tmp_path / "list.csv").write_bytes(text.encode())
        return read_instances(tmp_path / "list.csv")

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("0.5", "0,5"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("\n", ",\n\n,,\n"),
        CLEAN.replace("/", "\\"),
        "Time limits, by instance; first run\n\nonnx,vnnlib,seconds\n" + CLEAN + "# a remark",
        'id,Timeout (s),spec,net\n1,116,"p 1.vnnlib",nets/a.onnx\n2,.5,q.vnnlib,./nets/a.onnx',
    ],
)
def test_spellings(read, tmp_path, text):
    assert read(text) == [
        Instance(tmp_path / "nets/a.onnx", tmp_path / "p 1.vnnlib", 116),
        Instance(tmp_path / "nets/a.onnx", tmp_path / "q.vnnlib.gz", 0.5),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no instances"),
        (CLEAN + "\nb.onnx,q.vnnlib,1", r"line 4: there is no file .*b\.onnx"),
        (CLEAN + "nets/a.onnx,q.vn", "line 3: expected a row"),
        ("nets/a.onx,q.vnnlib,1\n" + CLEAN, "line 1: expected a row"),
        (CLEAN.replace("116", "soon"), "line 1: the time limit"),
        (CLEAN.replace("116", "0"), "line 1: the time limit"),
        (CLEAN.replace("116", '"1,200"'), "line 1: the time limit"),
        (CLEAN.replace("116", "1.200").replace(",", ";"), "line 1: .*ambiguous"),
        (CLEAN.replace("nets", "n" * 5000), "line 1"),
    ],
    ids=range(9),
)
def test_refused(read, text, message):
    with pytest.raises(InputError, match=rf"list\.csv.*{message}"):
        read(text)


def test_round_trip(read, tmp_path):
    instances = read(CLEAN + "nets/a.onnx,q.vnnlib")
    assert instances[-1].seconds is None
    write_instances(instances, tmp_path / "again.csv")
    assert (tmp_path / "again.csv").read_text().startswith("nets/a.onnx,p 1.vnnlib,116\n")
    assert read_instances(tmp_path / "again.csv") == instances
