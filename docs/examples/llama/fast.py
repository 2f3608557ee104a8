"""A replacement for LlamaRMSNorm.forward."""

import torch


def rms_norm(self, hidden_states):
    return torch.nn.functional.rms_norm(hidden_states, self.weight.shape, self.weight, self.variance_epsilon)
