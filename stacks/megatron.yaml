extends: pytorch
description: Megatron-Core, with Transformer Engine compiled for this torch
pip:
  - megatron-core
  - transformer-engine[pytorch]
  # What its training loop loads for configs and tokenizers. Its own extra adds a web server and wandb.
  - omegaconf
  - sentencepiece
  - tiktoken
  - transformers
