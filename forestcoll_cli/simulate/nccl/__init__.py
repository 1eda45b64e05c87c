"""The model of stock NCCL."""
