"""The published models, which are downloaded."""

import pytest

from tests.graph.test_models import check_gpt, check_resnet, check_whisper
from tests.twins.zoo import transformers

pytestmark = pytest.mark.slow


def test_resnet_50():
    kind = transformers.AutoModelForImageClassification
    check_resnet(kind.from_pretrained("microsoft/resnet-50"), 224)


def test_distilgpt2():
    check_gpt(transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"))


def test_whisper_tiny():
    check_whisper(transformers.AutoModelForSpeechSeq2Seq.from_pretrained("openai/whisper-tiny"))
