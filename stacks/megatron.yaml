extends: pytorch
description: Megatron-Core, with Transformer Engine compiled for this torch
pip:
  - megatron-core
  - transformer-engine[pytorch]
