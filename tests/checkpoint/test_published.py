"""The published files, which are downloaded. The counts are those of the loaded models."""

import huggingface_hub
import pytest

import actiscope
from tests.checkpoint.checks import count
from tests.twins.zoo import transformers

pytestmark = pytest.mark.slow

PUBLISHED = {
    "microsoft/resnet-50": ("resnet", 50, 2048, "ImageClassification"),
    "distilbert/distilgpt2": ("gpt2", 6, 768, "CausalLM"),
    "google-t5/t5-small": ("t5", 6, 512, "Seq2SeqLM"),
    "google/vit-base-patch16-224": ("vit", 12, 768, "ImageClassification"),
    "openai/whisper-tiny": ("whisper", 4, 384, "SpeechSeq2Seq"),
}


def with_and_without_config(repository, name, folder):
    huggingface_hub.hf_hub_download(repository, "config.json")
    path = huggingface_hub.hf_hub_download(repository, name)
    (alone := folder / "alone").symlink_to(path)
    return actiscope.inspect(path), actiscope.inspect(alone, stats=False)


def check(reports, family, depth, width, parameters):
    assert reports[0].architecture.family == family
    assert [each for each in reports[0].findings if each.level == "warning"] == []
    for report in reports:
        found = report.architecture
        assert family in (found.family, *found.members)
        assert (found.config["depth"], found.config["width"]) == (depth, width)
        assert report.parameters == parameters


@pytest.mark.parametrize("repository", PUBLISHED)
def test_safetensors(repository, tmp_path):
    *expected, task = PUBLISHED[repository]
    model = getattr(transformers, f"AutoModelFor{task}").from_pretrained(repository)
    # T5's file has one table of 32 × 8 that the model has no use for.
    spare = 256 * (expected[0] == "t5")
    reports = with_and_without_config(repository, "model.safetensors", tmp_path)
    check(reports, *expected, count(model) + spare)


def test_onnx(tmp_path):
    repository = "Xenova/all-MiniLM-L6-v2"
    config = transformers.AutoConfig.from_pretrained(repository)
    model = transformers.BertModel(config, add_pooling_layer=False)
    reports = with_and_without_config(repository, "onnx/model.onnx", tmp_path)
    check(reports, "bert", 6, 384, count(model))
