import os
from pathlib import Path

import pytest
import torch
from hypothesis import given
from torch import nn

import certtrain
from certtrain import InputError
from certtrain.formats import checkpoint
from certtrain.graph import checked_trace
from tests.networks import random_network, seeds


def save(model, x, path):
    checkpoint.write({checkpoint.ENTRY: checkpoint.entry(checked_trace(model, x), {})}, path)


@pytest.fixture
def saved(tmp_path):
    save(nn.Linear(2, 2), torch.zeros(1, 2), tmp_path / "a.ckpt")
    return tmp_path / "a.ckpt"


@given(seeds)
def test_any_network_comes_back_without_its_class(tmp_path, seed):
    model, x, labels, eps = random_network(seed)
    model = model.float()
    save(model, x.float(), tmp_path / "a.ckpt")
    loaded = certtrain.load(tmp_path / "a.ckpt")
    torch.testing.assert_close(loaded(x.float()), model(x.float()))
    found, expected = (certtrain.margins(m, x, labels, eps) for m in (loaded, model))
    torch.testing.assert_close(found, expected, rtol=1e-12, atol=1e-12)
    assert list(loaded.parameters())


def test_format_1_still_opens():
    """The file was written by the release that introduced format 1, and is never regenerated."""
    stored = checkpoint.read(Path(__file__).with_name("format_1.ckpt"))
    assert stored.config["property"]["region"] == {"eps": 0.1, "norm": "inf", "clip": [0, 1]}
    outputs = stored.model(torch.linspace(0, 1, 64).view(1, 1, 8, 8))
    assert outputs[0, :3].tolist() == pytest.approx([-0.261666, -0.151288, -0.168787], abs=1e-5)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_cut_off_file(saved, share):
    saved.write_bytes(saved.read_bytes()[: int(share * saved.stat().st_size)])
    with pytest.raises(InputError, match="cut off or damaged"):
        certtrain.load(saved)


def test_missing_newer_and_foreign_files(saved):
    with pytest.raises(InputError, match="no file"):
        certtrain.load(saved.with_name("b.ckpt"))
    contents = torch.load(saved, weights_only=True)
    contents[checkpoint.ENTRY]["format_version"] = 99
    torch.save(contents, saved)
    with pytest.raises(InputError, match="Upgrade"):
        certtrain.load(saved)
    torch.save(nn.Linear(2, 2).state_dict(), saved)
    with pytest.raises(InputError, match="weights=FILE"):
        certtrain.load(saved)
    with pytest.raises(InputError, match=r"does not fit.*size mismatch"):
        checkpoint.load_weights(nn.Linear(3, 2), saved)


@pytest.mark.parametrize("zipped", [True, False])
def test_loading_runs_no_code(tmp_path, zipped):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(
        {checkpoint.ENTRY: Payload()}, tmp_path / "a.ckpt", _use_new_zipfile_serialization=zipped
    )
    with pytest.raises(InputError, match="not opened"):
        certtrain.load(tmp_path / "a.ckpt")
    assert not (tmp_path / "ran").exists()


def test_a_failed_write_keeps_the_old_file(saved, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        checkpoint.write({}, saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]
