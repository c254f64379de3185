# Lists multiply, except gpus. A stack's first cell is its default.
defaults: {os: ubuntu24.04, python: 3.12}
stacks:
  cuda-conda:
    - {cuda: 13.0.2, gpus: [a100, h100, b200]}
  pytorch:
    - {cuda: 13.0.2, torch: 2.14.1, gpus: [a100, h100, b200]}
    - {cuda: 12.1.1, cudnn: 8, os: ubuntu22.04, python: 3.10, torch: 2.3.1, gpus: [v100, a100, h100]}
  llm-train:
    - {cuda: 13.0.2, torch: [2.14.1, 2.11.0], deepspeed: 0.20.4, gpus: [a100, h100, b200]}
    - {cuda: 13.2.1, torch: 2.16.0, deepspeed: 0.20.4, gpus: [a100, h100, b200]}
    - {cuda: 12.8.1, torch: 2.10.0, deepspeed: 0.20.4, gpus: [v100, a100, h100]}
    - {cuda: 12.4.1, cudnn: 9, os: ubuntu22.04, python: 3.10, torch: 2.3.1, deepspeed: 0.14.2, gpus: [a100, h100]}
    - {cuda: 13.2.1, python: [3.14, 3.15], torch: 2.16.0, deepspeed: 0.20.4, gpus: [h100, b200, b300, rtx5090]}
  llm-rlhf:
    - {cuda: 13.0.2, torch: 2.14.0, deepspeed: 0.20.4, gpus: [a100, h100, b200]}
  megatron:
    - {cuda: 13.2.1, torch: 2.15.0, gpus: [a100, h100, b200]}  # Transformer Engine needs a newer cuBLAS than 2.14's, and a header that 2.16 lacks
  deepspeed-full:
    - {cuda: 13.0.2, torch: 2.14.1, deepspeed: 0.20.4, gpus: [a100, h100, b200]}
  gaudi-train:
    - {gaudi: 1.24.1}
    - {gaudi: [1.22.0, 1.14.0], os: ubuntu22.04, python: 3.10}
