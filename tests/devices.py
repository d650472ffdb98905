"""The PyTorch devices that tests run on. A GPU is among them where the machine has one."""

import torch

GPUS = ["cuda"] if torch.cuda.is_available() else []
TORCH_DEVICES = ["torch:cpu", *GPUS]
