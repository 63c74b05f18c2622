"""The pages and the HTTP interface. Without the ``web`` extra, importing this says how to install it."""

from teamdetr.extras import require

for _module in ("fastapi", "uvicorn", "python_multipart"):
    require(_module, "web")
