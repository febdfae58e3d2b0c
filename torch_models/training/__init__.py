"""From a request to a finished run. `pipeline.py` shows the steps."""
