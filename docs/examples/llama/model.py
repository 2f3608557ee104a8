"""Train a Llama with random weights for a few steps, or decode with it. It needs `transformers`."""

import argparse

import torch
from transformers import LlamaConfig, LlamaForCausalLM

# On a GPU, four layers of Llama 3 8B.
LARGE = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
SMALL = {"hidden_size": 128, "intermediate_size": 384, "num_attention_heads": 4, "num_key_value_heads": 2}
GPU = torch.cuda.is_available()


def build():
    torch.manual_seed(0)
    config = LlamaConfig(num_hidden_layers=4, vocab_size=32000 if GPU else 500, **(LARGE if GPU else SMALL))
    with torch.device("cuda" if GPU else "cpu"):
        return LlamaForCausalLM(config).bfloat16()


def train(model, steps):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(steps):
        tokens = torch.randint(model.config.vocab_size, (2, 2048 if GPU else 48), device=model.device)
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return loss.item()


def decode(model, steps):
    prompts = torch.randint(model.config.vocab_size, (8, 512 if GPU else 12), device=model.device)
    return model.eval().generate(prompts, min_new_tokens=steps, max_new_tokens=steps)[0, -1].item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("task", choices=["train", "decode"])
    parser.add_argument("--steps", type=int, default=3)
    args = parser.parse_args()
    print({"train": train, "decode": decode}[args.task](build(), args.steps))
