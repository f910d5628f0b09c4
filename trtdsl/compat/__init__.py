"""The names that `trtdsl` shares with `torch`, so that pasted PyTorch code runs."""
