"""Checkpoints that PyTorch wrote, and real models, against the libraries that load them."""

import json

import gguf
import numpy as np
import pytest

from tests.support import ggufs
from tests.support.checkpoints import random_view
from tests.support.harness import HURRAY, assert_same, hurray, refusal, run

pytestmark = [pytest.mark.models, pytest.mark.timeout(1200)]
MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TYPES = (
    "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 uint16 uint32 uint64 bool "
    "complex64 complex128 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu"
)


@pytest.fixture
def torch():
    import torch

    return torch


def flat(content, path=()):
    if hasattr(content, "stride"):
        yield ".".join(path), content
    elif isinstance(content, dict | list | tuple):
        for key, value in content.items() if isinstance(content, dict) else enumerate(content):
            yield from flat(value, (*path, str(key)))


def check(mounted, loaded):
    tensors = dict(flat(loaded))
    assert {path.stem for path in (mounted / ".views/npy").iterdir()} == set(tensors)
    for name, tensor in tensors.items():
        wide = (
            tensor.float()
            if "float8" in str(tensor.dtype) or "bfloat" in str(tensor.dtype)
            else tensor
        )
        assert_same(np.load(mounted / f".views/npy/{name}.npy"), wide.numpy(force=True))


@pytest.mark.parametrize("seed", range(8))
def test_values_are_those_of_torch_load(seed, torch, mount):
    rng, content = np.random.default_rng(seed), {}
    for name in TYPES.split():
        dtype, positions = getattr(torch, name), np.arange(200)
        noise = rng.integers(2 if name == "bool" else 256, size=200 * dtype.itemsize, dtype="u1")
        storage = torch.from_numpy(noise).view(dtype).clone()
        content[name] = [storage]
        for view in (random_view(rng, positions) for _ in range(4)):
            strides, offset = (
                [stride // 8 for stride in view.strides],
                view.flat[0] if view.size else 0,
            )
            content[name].append(storage.as_strided(view.shape, strides, int(offset)))
    z = torch.randn(3, 4, dtype=torch.complex64)
    content["signs"] = z.conj(), z.conj().T[1:], z.clone().conj().imag.clone()._neg_view()
    content["tagged"] = torch.ones(2), torch.nn.Parameter(torch.ones(2))
    for tensor in content["tagged"]:
        tensor.tag = "x"
    torch.save(content, "a.pt", pickle_protocol=2 + seed % 4)
    mounted = mount("a.pt", "verify")
    assert not mounted.said
    check(mounted, torch.load("a.pt", weights_only=False))


def test_a_training_checkpoint(torch, mount):
    model = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.BatchNorm2d(3))
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.5)
    model(torch.randn(2, 2, 4, 4)).sum().backward()
    optimizer.step()
    plain = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 7}
    others = {"module": model, "sparse": torch.eye(2).to_sparse(), "meta": torch.ones(1).to("meta")}
    config = pytest.importorskip("torch.utils.serialization").config
    with config.patch({"save.compute_crc32": False}):
        torch.save(plain | others, "a.pt")
    mounted = mount("a.pt", "verify")
    check(mounted, plain)
    kv = mounted.json(".hurray/source.json")["kv"]
    assert (kv["epoch"], kv["optimizer.param_groups.0.lr"]) == (7, 0.5)
    assert [entry.split()[0] for entry in kv["hurrayfs.left_out"]] == list(others)

    torch.save(plain, "old.pt", _use_new_zipfile_serialization=False)
    assert "format before 1.6" in refusal(HURRAY, "ls", "old.pt")


@pytest.fixture(scope="module")
def real():
    import transformers

    return transformers.AutoModel.from_pretrained(MODEL)


def test_a_real_model_as_a_checkpoint(real, torch, mount):
    real.config.save_pretrained("in")
    torch.save(real.state_dict(), "in/pytorch_model.bin")
    mounted = mount("in")
    check(mounted, torch.load("in/pytorch_model.bin"))
    run("diff", "-r", "in", mounted / ".views/safetensors")
    loaded = type(real).from_pretrained(mounted / ".views/safetensors")
    ids = torch.tensor([[101, 7592, 102]])
    assert torch.equal(loaded(ids)[0], real(ids)[0])


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_a_real_model_as_npz(write, real, mount):
    write("a.npz", **{name: tensor.numpy() for name, tensor in real.state_dict().items()})
    check(mount("a.npz", "verify"), real.state_dict())


def test_a_real_model_as_gguf(real, mount):
    kinds = [ggufs.Type[kind] for kind in ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "MXFP4", "BF16")]
    tensors = {}
    for number, (name, tensor) in enumerate(real.state_dict().items()):
        kind = kinds[number % len(kinds)]
        tensors[name] = gguf.quantize(tensor.numpy(), kind), kind
    mounted = mount(ggufs.write("a.gguf", tensors), "view=npy")
    lines = hurray("ls", "--json", "a.gguf").splitlines()
    assert [json.loads(line)["name"] for line in lines] == list(tensors)
    for name, tensor in tensors.items():
        assert_same(np.load(mounted / f"{name}.npy"), ggufs.values_of(*tensor))
