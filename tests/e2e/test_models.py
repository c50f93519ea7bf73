"""Real models, with PyTorch and transformers."""

import numpy as np
import pytest
import safetensors.numpy

from tests.support import wire
from tests.support.docs import examples, needs_models, run_example
from tests.support.harness import hurray

pytestmark = [pytest.mark.models, pytest.mark.timeout(900)]


def download(name):
    from huggingface_hub import snapshot_download

    wanted = ["model.safetensors", "*.json", "*.txt"]
    return snapshot_download(name, allow_patterns=wanted, ignore_patterns=["onnx/*", "openvino/*"])


@pytest.fixture(scope="module")
def folders():
    return [
        download(name)
        for name in ("sentence-transformers/all-MiniLM-L6-v2", "openai-community/gpt2")
    ]


@pytest.mark.parametrize("flags", [[], ["--group"]])
def test_transformers_gets_the_same_outputs(flags, folders, mount):
    from transformers import AutoModel, AutoTokenizer

    def outputs(folder):
        tokens = AutoTokenizer.from_pretrained(folder)("Tensors are files.", return_tensors="pt")
        return AutoModel.from_pretrained(folder)(**tokens).last_hidden_state.detach().numpy().copy()

    hurray("pack", folders[0], "-o", "model.hry", *flags)
    mounted = mount("model.hry")
    assert np.array_equal(outputs(str(mounted / ".views/safetensors")), outputs(folders[0]))


def test_every_tensor_of_gpt2(folders, mount):
    hurray("pack", folders[1], "-o", "gpt2.hry")
    mounted = mount("gpt2.hry")
    original = safetensors.numpy.load_file(f"{folders[1]}/model.safetensors")
    viewed = safetensors.numpy.load_file(mounted / ".views/safetensors/model.safetensors")
    assert len(mounted.names()) == 2 * len(original) == 2 * len(viewed)
    for name, values in original.items():
        assert (mounted / f"{name}.bin").read_bytes() == values.tobytes() == viewed[name].tobytes()


@pytest.mark.parametrize("io", ["auto", "direct"])
def test_torch_maps_a_member(io, mount, save):
    import torch

    values = np.arange(1 << 20, dtype=np.float32)
    mounted = mount(save(wire.stream([wire.composite("group", [wire.dense(values)])])), f"io={io}")
    mapped = torch.from_file(
        str(mounted / "000000/000000.bin"), size=len(values), dtype=torch.float32
    )
    assert np.array_equal(mapped.numpy(), values)


def test_the_recipes_that_need_them(folders, mount, tmp_path):
    np.save("embed.npy", np.ones(4, np.float32))
    hurray("pack", folders[0], "embed.npy", "-o", "model.hry")
    mount("model.hry", at=tmp_path / "mnt")
    recipes = [text for text in examples("docs/recipes.md", "python") if needs_models(text)]
    assert [run_example("python", text) for text in recipes] == [b"", b""]
