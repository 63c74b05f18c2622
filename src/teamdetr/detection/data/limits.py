"""How large an input may be. Each limit is far above real use, and is checked before the work it bounds."""

MAX_COCO_BYTES = 2 * 2**30
MAX_LIST_BYTES = 256 * 2**20  # a text file of image paths
MAX_LABEL_BYTES = 16 * 2**20  # the YOLO or VOC labels of one image, or a file of class names
MAX_XML_DEPTH = 64
