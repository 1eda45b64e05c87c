"""Our file beside stock NCCL and the baselines, and whether it is worth deploying."""
