"""The release check: act as an old model's client on that model and on a new one."""
