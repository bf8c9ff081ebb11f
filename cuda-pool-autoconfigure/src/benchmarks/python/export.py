"""Exports a public architecture with seeded random weights, as PyTorch writes it, to FOLDER/NAME.onnx."""
import argparse
from pathlib import Path

import torch
import torchvision
import transformers


class Tagger(torch.nn.Module):

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(1000, 256)
        self.lstm = torch.nn.LSTM(256, 512, 2, batch_first=True, bidirectional=True)

    def forward(self, ids):
        return self.lstm(self.embed(ids))[0].mean(1)


class Bert(torch.nn.Module):

    def __init__(self):
        super().__init__()
        config = transformers.BertConfig(attn_implementation="eager", use_cache=False)
        self.inner = transformers.AutoModel.from_config(config)

    def forward(self, ids):
        return self.inner(input_ids=ids).last_hidden_state.mean(1)


def build(name):
    """Returns the model, the name of its input, an example of that, and the axes that may vary."""
    if name == "lstm":
        return Tagger(), "input_ids", torch.ones(1, 16, dtype=torch.long), {0: "b", 1: "n"}
    if name == "bert":
        return Bert(), "input_ids", torch.ones(2, 16, dtype=torch.long), {0: "b", 1: "n"}
    model, example = getattr(torchvision.models, name)(), torch.randn(2, 3, 224, 224)
    if name == "vit_b_16":
        # Its head starts as zeros, and its fused attention cannot be exported.
        torch.nn.init.normal_(model.heads.head.weight)
        torch.backends.mha.set_fastpath_enabled(False)
    return model, "pixels", example, {0: "b"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("name", choices=["bert", "resnet50", "vit_b_16", "lstm"])
    options = parser.parse_args()
    torch.manual_seed(1)
    model, name, example, axes = build(options.name)
    options.folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(model.eval(), (example,), str(options.folder / f"{options.name}.onnx"), input_names=[name],
                      output_names=["out"], dynamic_axes={name: axes, "out": {0: "b"}}, opset_version=17, dynamo=False)


if __name__ == "__main__":
    main()
