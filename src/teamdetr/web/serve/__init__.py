"""``teamdetr serve``: a detector behind HTTP."""

from teamdetr.web.serve.app import create_app, serve

__all__ = ["create_app", "serve"]
