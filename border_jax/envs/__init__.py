"""Environments. Each `env.backend` is one class of `protocol`; the episodes on top of them are shared by all."""
