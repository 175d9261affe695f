"""Twenty steps from the same weights, on the same batches, give PyTorch's losses."""

import numpy as np
import pytest
import torch
from torch import nn

import tenon
from support.built import shared_device
from tenon import train

STEPS = 20


def convolutional():
    return nn.Sequential(
        nn.Conv2d(2, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(8, 8, 3, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(32, 5),
    )  # fmt: skip


def convolutional_in_tenon(w, x):
    x = tenon.conv(x, w["0.weight"], padding=1)
    x = tenon.batch_norm(x, w["1.weight"], w["1.bias"], w["1.running_mean"], w["1.running_var"], training=True)
    x = tenon.max_pool(tenon.relu(x), 3, stride=2, padding=1)
    x = tenon.relu(tenon.conv(x, w["4.weight"], w["4.bias"], stride=2, padding=1))
    return x.flatten(1) @ w["7.weight"].T + w["7.bias"]


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(5, 24), nn.Linear(24, 5)
        self.block = nn.TransformerEncoderLayer(24, 3, 32, 0, "gelu", batch_first=True, norm_first=True)

    def forward(self, ids):
        return self.head(self.block(self.tokens(ids), nn.Transformer.generate_square_subsequent_mask(6)))


def transformer_in_tenon(w, ids):
    def linear(x, name):
        return x @ w[f"{name}weight"].T + w[f"{name}bias"]

    def norm(x, name):
        return tenon.layer_norm(x, w[f"block.{name}.weight"], w[f"block.{name}.bias"])

    x = tenon.embedding(w["tokens.weight"], ids)
    heads = linear(norm(x, "norm1"), "block.self_attn.in_proj_").reshape(4, 6, 3, 3, 8).transpose(2, 0, 3, 1, 4)
    attended = tenon.attention(heads[0], heads[1], heads[2], causal=True).transpose(0, 2, 1, 3).flatten(2)
    x = x + linear(attended, "block.self_attn.out_proj.")
    return linear(x + linear(tenon.gelu(linear(norm(x, "norm2"), "block.linear1.")), "block.linear2."), "head.")


def images():
    x = torch.randn(8, 2, 8, 8) + 3
    return x, x[:, 0, :5].sum(-1).argmax(-1)


def sentences():
    ids = torch.randint(5, (4, 6))
    return ids, (ids + ids[:, :1]) % 5


CASES = {
    "convolutional": (convolutional, convolutional_in_tenon, images, "sgd", 0.05, {"momentum": 0.9}),
    "nesterov": (convolutional, convolutional_in_tenon, images, "sgd", 0.05, {"momentum": 0.9, "nesterov": True}),
    "transformer": (Transformer, transformer_in_tenon, sentences, "adamw", 0.01, {"betas": (0.8, 0.99)}),
}


@pytest.mark.parametrize(
    ("case", "units", "bound"),
    [(case, "cpu", 1e-3) for case in CASES]
    + [("convolutional", "gpu", 1e-3)]
    + [("convolutional", "gpu,matrix", 2e-3), ("transformer", "gpu,matrix", 2e-3)],
)
def test_twenty_steps(case, units, bound):
    make_model, in_tenon, make_batch, kind, rate, options = CASES[case]
    torch.manual_seed(0)
    model, batches = make_model(), [make_batch() for _ in range(STEPS)]
    optimizer = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[kind](
        model.parameters(), rate, weight_decay=0.1, **options
    )

    graph, is_mixed = tenon.Graph(shared_device(units)), "matrix" in units
    weights = {name: graph.variable(name, value.numpy()) for name, value in model.state_dict().items()}
    x, labels = (graph.input(name, t.shape, t.numpy().dtype) for name, t in zip("xy", batches[0], strict=True))
    graph.output("loss", loss := train.cross_entropy(in_tenon(weights, x), labels))
    options = options | {"weight_decay": 0.1, "max_gradient_norm": 1, "mixed_precision": is_mixed, "loss_scale": 256}
    graph.perform(train.minimize(loss, kind, graph.input("rate"), **options))
    step = graph.compile(units=units, precision="fp16" if is_mixed else "model")
    plan = step.explain()
    assert plan.host_waits == 0
    assert not is_mixed or all(s.unit == "matrix" for s in plan.steps if s.kernel.startswith(("conv", "matmul")))

    ours, theirs = [], []
    for index, (x, labels) in enumerate(batches):
        optimizer.param_groups[0]["lr"] = rate_now = rate * 0.95**index
        ours.append(step(x.numpy(), labels.numpy(), rate_now))
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x).flatten(0, -2), labels.flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        theirs.append(loss.item())
    print(f"{case} on {units}: losses differ by {np.abs(np.subtract(ours, theirs)).max():.1e}")
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound)
    for name, value in model.named_buffers():
        if "running" in name:
            np.testing.assert_allclose(weights[name].numpy(), value, rtol=0, atol=2e-2 if is_mixed else bound)
