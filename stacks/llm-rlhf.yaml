extends: llm-train
description: llm-train with TRL, vLLM, bitsandbytes and Liger
pip:
  - bitsandbytes
  - liger-kernel
  - trl[vllm]  # the extra holds vLLM to the releases that TRL supports
