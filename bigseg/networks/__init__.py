"""The learned pipelines' networks. Only `card.py` and `targets.py` can be imported without PyTorch."""
