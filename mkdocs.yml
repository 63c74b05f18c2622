site_name: teamdetr
site_description: Object detection with Team DETR
site_dir: build/site
use_directory_urls: false

theme:
  name: material
  font: false # nothing is fetched from elsewhere
  features: [content.code.copy, navigation.sections, search.highlight]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [scripts/fence_examples.py]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }

markdown_extensions:
  - pymdownx.snippets: { check_paths: true }
  - pymdownx.superfences
  - toc: { permalink: true }

nav:
  - index.md
  - tutorial.md
  - Data: [data.md, labelling.md, review.md]
  - Training: [training.md, masks.md, rotated-boxes.md, keypoints.md, runs.md, evaluating.md, report.md, improving.md]
  - Using a model: [predicting.md, video.md, tracking.md, serving.md, export.md, platforms.md]
  - The paper: [method.md, models.md, reproducing.md, ablations.md]
  - Other attention models: [attention.md, translation.md, captioning.md, point-clouds.md]
  - Figures: [accuracy.md, speed.md, lecture-results.md]
  - Reference: [settings.md, formats.md, python-api.md, api.md, team-nano.md, development.md, changelog.md]
