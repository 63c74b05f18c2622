"""Correcting a dataset's labels while a model learns from them. The page is in ``teamdetr.web.review``."""
