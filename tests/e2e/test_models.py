"""Real models, with the libraries that load them."""

import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.support import wire
from tests.support.docs import RECIPES, mounts_ended, run_section
from tests.support.folders import check_view
from tests.support.harness import MOUNT, ROOT, hurray, run, wait_until

pytestmark = [pytest.mark.models, pytest.mark.timeout(900)]
MODELS = "sentence-transformers/all-MiniLM-L6-v2", "openai-community/gpt2"


def download(name):
    from huggingface_hub import snapshot_download

    wanted = ["model.safetensors", "*.json", "*.txt"]
    return snapshot_download(name, allow_patterns=wanted, ignore_patterns=["onnx/*", "openvino/*"])


@pytest.fixture(scope="module")
def folders():
    return [download(name) for name in MODELS]


TEXT = "Tensors are files."

# These go on from an example of the manual.
SAVE_STATE = """
import numpy, torch
state = model.eval()(torch.tensor([[101, 2000, 102]])).last_hidden_state
numpy.save("outputs.npy", state.detach().numpy())
"""
SAVE_IMAGES = """
import numpy, torch
result = pipeline(generator=torch.manual_seed(0), num_inference_steps=2, output_type="np")
numpy.save("outputs.npy", result.images)
"""


def encoded(folder):
    from transformers import AutoModel, AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt")
    return AutoModel.from_pretrained(folder)(**tokens).last_hidden_state.detach().numpy()


def last_state(model):
    import torch

    return model.eval()(torch.tensor([[101, 2000, 102]])).last_hidden_state.detach().numpy()


def sharded_transformer(folders):
    from transformers import AutoModel, AutoTokenizer

    AutoModel.from_pretrained(folders[0]).save_pretrained("model", max_shard_size="30MB")
    AutoTokenizer.from_pretrained(folders[0]).save_pretrained("model")
    assert len(list(Path("model").glob("model-*-of-*.safetensors"))) > 1
    return "model", encoded


def sentence_transformer(folders):
    """A snapshot of the Hub's cache, as it is."""
    from sentence_transformers import SentenceTransformer

    return folders[0], lambda folder: SentenceTransformer(folder, device="cpu").encode([TEXT])


def sentence_transformer_with_a_head(folders):
    from sentence_transformers import SentenceTransformer, models

    model = SentenceTransformer(folders[0], device="cpu")
    SentenceTransformer(modules=[*model, models.Dense(384, 16)], device="cpu").save("model")
    assert list(Path("model").glob("*Dense/model.safetensors"))
    return "model", sentence_transformer(folders)[1]


def peft_adapter(folders):
    from peft import LoraConfig, PeftModel, get_peft_model
    from transformers import AutoModel

    def outputs(folder):
        return last_state(PeftModel.from_pretrained(AutoModel.from_pretrained(folders[0]), folder))

    config = LoraConfig(target_modules=["query", "value"], init_lora_weights=False)
    get_peft_model(AutoModel.from_pretrained(folders[0]), config).save_pretrained("model")
    assert not np.array_equal(outputs("model"), last_state(AutoModel.from_pretrained(folders[0])))
    return "model", outputs


def diffusers_pipeline(_):
    """Two models with random weights, and other ones as the variant."""
    import torch
    from diffusers import DDIMScheduler, LDMPipeline, UNet2DModel, VQModel

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    for variant in None, "fp16":
        unet = UNet2DModel(sample_size=8, block_out_channels=[32], **blocks)
        pipeline = LDMPipeline(VQModel(block_out_channels=[32]), unet, DDIMScheduler())
        pipeline.save_pretrained("model", variant=variant)

    def outputs(folder):
        images = [
            LDMPipeline.from_pretrained(folder, variant=variant)(
                generator=torch.manual_seed(0), num_inference_steps=2, output_type="np"
            ).images
            for variant in (None, "fp16")
        ]
        assert not np.array_equal(*images)
        return np.stack(images)

    return "model", outputs


@pytest.mark.parametrize(
    "make",
    [
        sharded_transformer,
        sentence_transformer,
        sentence_transformer_with_a_head,
        peft_adapter,
        diffusers_pipeline,
    ],
)
def test_each_loader_gets_the_same_outputs(make, folders, mount):
    folder, outputs = make(folders)
    wanted = outputs(folder)
    hurray("pack", folder, "-o", "packed.hry")
    hurray("pack", folder, "--group", "-o", "grouped.hry")
    for source in folder, "packed.hry", "grouped.hry":
        view = mount(source) / ".views/safetensors"
        check_view(folder, view)
        assert np.array_equal(outputs(str(view)), wanted)


def test_a_loader_keeps_its_version_through_an_open_folder(folders, serve, mount):
    folder, outputs = sharded_transformer(folders)
    url = serve("--store", "store").url
    hurray("put", url, "bert", folder)
    view = mount(url, "follow") / "bert/.views/safetensors"
    held = os.open(view, os.O_RDONLY)
    try:
        hurray("put", url, "bert", folders[1])
        wait_until((view / "model.safetensors").exists)
        assert np.array_equal(outputs(f"/proc/self/fd/{held}"), outputs(folder))
    finally:
        os.close(held)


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


def test_a_model_on_the_hub_gives_the_outputs_of_its_download(folders, mount):
    mounted = mount(f"hf://{MODELS[0]}", "view=safetensors")
    assert np.array_equal(encoded(mounted.path), encoded(folders[0]))


def test_the_readme_loads_a_remote_model(folders, fuse):
    from transformers import AutoModel

    with mounts_ended():
        run_section("README.md", "Load a remote model without downloading it first", SAVE_STATE)
    assert np.array_equal(np.load("outputs.npy"), last_state(AutoModel.from_pretrained(folders[1])))


def test_the_recipes_for_pytorch_and_transformers(folders, mount, tmp_path):
    np.save("embed.npy", np.ones(4, np.float32))
    hurray("pack", folders[0], "embed.npy", "-o", "model.hry")
    mount("model.hry", at=tmp_path / "mnt")
    assert run_section(RECIPES, "PyTorch", "print(embed.sum().item())") == b"4.0\n"
    run_section(RECIPES, "transformers", f"model(**tokenizer({TEXT!r}, return_tensors='pt'))")


def test_the_recipe_for_peft(folders, fuse):
    folder, outputs = peft_adapter(folders)
    os.rename(folder, "adapter-folder")
    os.mkdir("mnt")
    with mounts_ended():
        run(MOUNT, folders[0], "mnt")
        run_section(RECIPES, "PEFT", SAVE_STATE)
    assert np.array_equal(np.load("outputs.npy"), outputs("adapter-folder"))


def test_the_recipe_for_diffusers(fuse):
    folder, outputs = diffusers_pipeline(None)
    os.rename(folder, "pipeline-folder")
    with mounts_ended():
        run_section(RECIPES, "diffusers", SAVE_IMAGES)
    assert np.array_equal(np.load("outputs.npy"), outputs("pipeline-folder")[1])


def test_a_model_packed_as_int8_is_about_as_good(folders, mount):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    def perplexity(folder):
        text = (ROOT / "LICENSE-APACHE").read_text()
        tokens = AutoTokenizer.from_pretrained(folder)(" ".join(text.split()), return_tensors="pt")
        tokens = tokens.input_ids[:, :1024]
        with torch.no_grad():
            loss = AutoModelForCausalLM.from_pretrained(folder)(tokens, labels=tokens).loss
        return float(loss.exp())

    hurray("pack", folders[1], "--quantize", "int8", "-o", "int8.hry")
    assert os.path.getsize("int8.hry") < 0.3 * os.path.getsize(f"{folders[1]}/model.safetensors")
    before, after = perplexity(folders[1]), perplexity(mount("int8.hry") / ".views/safetensors")
    print(f"perplexity: {before:.4f} before, {after:.4f} after")
    assert 0 < abs(after / before - 1) < 0.02


def test_a_quantized_model_loads_in_its_own_type(folders, mount):
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(folders[0], dtype=torch.bfloat16)
    model.config.save_pretrained("model")
    torch.save(model.state_dict(), "model/pytorch_model.bin")
    hurray("pack", "model", "--quantize", "int8", "-o", "int8.hry")
    loaded = AutoModel.from_pretrained(mount("int8.hry") / ".views/safetensors", dtype="auto")
    assert {parameter.dtype for parameter in loaded.parameters()} == {torch.bfloat16}
    assert np.allclose(last_state(loaded.float()), last_state(model.float()), atol=0.1)
