"""Weights in the form that torch wrote before 1.6."""

from functools import partial

import pytest
import torch
from torch import nn

from certtrain import InputError
from certtrain.formats import checkpoint

save_unzipped = partial(torch.save, _use_new_zipfile_serialization=False)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "w.pth"


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize(
    "dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int64, torch.bool]
)
def test_tensors_come_back_as_they_were(path, dtype, protocol):
    whole = (5 * torch.randn(4, 6)).round().to(dtype)
    views = {"turned": whole.T, "part": whole[1:, 2::2], "one": whole[2, 3], "whole": whole}
    contents = {"epoch": 3, "empty": whole.new_zeros(0, 2), "größe": [views, (whole.clone(),)]}
    save_unzipped(contents, path, pickle_protocol=protocol)
    torch.testing.assert_close(checkpoint.read_tensors(path), contents, rtol=0, atol=0)


@pytest.mark.parametrize("keep_vars", [False, True])
def test_a_model_gets_its_weights_and_statistics(path, keep_vars):
    saved, fresh = (nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)) for _ in range(2))
    saved(torch.rand(5, 3))
    save_unzipped({"state_dict": saved.state_dict(keep_vars=keep_vars), "epoch": 1}, path)
    checkpoint.load_weights(fresh, path)
    torch.testing.assert_close(fresh.state_dict(), saved.state_dict(), rtol=0, atol=0)


def test_a_file_cut_off_anywhere_is_refused(path):
    save_unzipped(nn.Linear(2, 2).state_dict(), path)
    contents = path.read_bytes()
    for length in range(len(contents)):
        path.write_bytes(contents[:length])
        with pytest.raises(InputError, match=r"cut off|not opened"):
            checkpoint.read_tensors(path)


def test_whole_models_and_negated_views_are_refused(path):
    for contents in (nn.Linear(2, 2), {"weight": torch._neg_view(torch.ones(2))}):
        save_unzipped(contents, path)
        with pytest.raises(InputError, match="not opened"):
            checkpoint.read_tensors(path)


def test_a_storage_larger_than_the_file_is_not_allocated(path):
    save_unzipped(torch.zeros(70_000), path)
    stated, larger = (b"J" + length.to_bytes(4, "little") for length in (70_000, 2**31 - 1))
    path.write_bytes(path.read_bytes().replace(stated, larger))
    with pytest.raises(InputError, match="larger than the file"):
        checkpoint.read_tensors(path)
