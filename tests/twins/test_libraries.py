"""Lightning, the transformers Trainer, PEFT, bitsandbytes and ONNX."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn

from tests.support import BOTH_SCHEDULES, mlp
from tests.twins.oracle import assert_same
from tests.twins.zoo import ZOO, tokens, transformers

pytestmark = pytest.mark.filterwarnings("ignore")


def twins(watch, model, run):
    """Checks that a run ends as an unwatched twin's does, by default and with `every=1`.

    Returns the scope that measured every step, and the twin.
    """

    def outcome(each):
        torch.manual_seed(1)
        return run(each), each.state_dict(), torch.get_rng_state()

    expected = outcome(twin := copy.deepcopy(model))
    with watch(by_default := copy.deepcopy(model)):
        assert_same(outcome(by_default), expected)
    scope = watch(model, every=1)
    assert_same(outcome(model), expected)
    return scope, twin


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_lightning(watch, tmp_path, precision):
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = mlp()

        def training_step(self, batch):
            self.trained = self.net(batch)
            return self.trained.square().mean()

        def validation_step(self, batch):
            self.validated = self.net(batch)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    def fit(task):
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=2,
            precision=precision,
            accumulate_grad_batches=2,
            gradient_clip_val=0.01,
            default_root_dir=tmp_path,
            logger=False,
            enable_progress_bar=False,
        )
        loader = torch.utils.data.DataLoader(torch.randn(12, 4), batch_size=3, shuffle=True)
        trainer.fit(task, loader, loader)

    scope, twin = twins(watch, Task(), fit)
    assert scope.stats("net.last").step == 3
    assert_same(scope.tensor("net"), twin.trained)
    assert_same(scope.tensor("net", phase="eval"), twin.validated)
    stats = scope.stats("net.last", "bias.grad")
    assert (stats.step, 0 < max(stats.max, -stats.min) <= 0.01) == (3, True)
    assert all(b"actiscope" not in each.read_bytes() for each in tmp_path.rglob("*.ckpt"))


def test_the_trainer(watch, tmp_path):
    data = [{"input_ids": row, "labels": row} for _ in range(6) for row in tokens()]

    def fit(model):
        arguments = transformers.TrainingArguments(
            tmp_path,
            use_cpu=True,
            num_train_epochs=1,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            gradient_checkpointing=True,
            report_to=[],
            disable_tqdm=True,
        )
        return transformers.Trainer(model, arguments, train_dataset=data).train().training_loss

    scope, _ = twins(watch, ZOO["gpt2"]().model, fit)
    for kind in ("output", "grad", "weight", "weight.grad"):
        assert scope.stats("transformer.h.1.mlp.c_fc", kind).step == 2


def test_generate(watch):
    prompt = tokens()

    def sample(model):
        return model.eval().generate(prompt, do_sample=True, min_new_tokens=5, max_new_tokens=5)

    scope, _ = twins(watch, ZOO["llama"]().model, sample)
    stats = scope.stats("lm_head")
    assert (stats.phase, stats.pass_index, stats.shape) == ("eval", 4, (2, 1, 50))


def test_lora_added_after_watching(watch):
    import peft

    def tune(model):
        tuned = peft.get_peft_model(model, peft.LoraConfig(r=2, task_type="CAUSAL_LM"))
        optimizer = torch.optim.AdamW(tuned.parameters())
        for _ in range(3):
            optimizer.zero_grad()
            tuned(x := tokens(), labels=x).loss.backward()
            optimizer.step()

    scope, twin = twins(watch, ZOO["llama"]().model, tune)
    name = "model.layers.1.self_attn.q_proj"
    expected = twin.get_submodule(f"{name}.lora_B.default").weight.grad
    assert_same(scope.tensor(f"{name}.lora_B.default", "weight.grad"), expected)
    stats = scope.stats(f"{name}.lora_A.default")
    assert (stats.step, stats.pass_index) == (2, 2)
    with pytest.raises(LookupError, match="frozen"):
        scope.stats(f"{name}.base_layer", "weight.grad")


def test_packed_4_bit_weights_are_labelled(watch):
    import bitsandbytes

    model = nn.Sequential(nn.Linear(4, 64), bitsandbytes.nn.LinearNF4(64, 32).to("cpu"))
    x = torch.randn(3, 4)
    expected, scope = model(x), watch(model)
    assert_same(model(x), expected)
    assert_same(scope.tensor("1"), expected)
    with pytest.raises(LookupError, match=r"\[32, 64\] weights packed into 4 bits"):
        scope.stats("1", "weight")


@pytest.mark.parametrize("dynamo", [False, True])
@BOTH_SCHEDULES
def test_onnx(watch, tmp_path, dynamo, schedule):
    import onnx

    model, x = mlp().eval(), torch.randn(3, 4)

    def exported():
        torch.onnx.export(model, (x,), path := str(tmp_path / "model.onnx"), dynamo=dynamo)
        graph = onnx.load(path).graph
        return [(n.op_type, n.input, n.output) for n in graph.node], list(graph.initializer)

    expected = exported()
    watch(model, **schedule)
    model(x)
    assert exported() == expected


@pytest.mark.parametrize("name", ["llama", "resnet"])
def test_a_saved_model_is_the_same_bytes_that_name_nothing_of_ours(watch, name):
    subject = ZOO[name]()
    subject.model.eval()

    def saved():
        subject.loss(subject.model, subject.batch()).backward()
        torch.save(subject.model, file := io.BytesIO())
        return file.getvalue()

    expected = saved()
    watch(subject.model)
    assert saved() == expected
    assert b"actiscope" not in pickle.dumps(subject.model)
