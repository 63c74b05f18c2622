"""``teamdetr review``: a page on which to correct a dataset's labels."""

from teamdetr.web.review.app import review

__all__ = ["review"]
