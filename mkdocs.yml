# The manual as a site. `make docs` builds it, and any broken link is an error.
site_name: dropneck
site_description: Learn how little of your data a task needs, and serve that.
site_dir: build/site
strict: true
use_directory_urls: false  # so that the pages also open straight from the disk
dev_addr: 127.0.0.1:8002  # 8000 is dropneck's own
extra_css: [site.css]
hooks: [docs/site.py]
exclude_docs: |
  site.py
  __pycache__/

theme:
  name: material
  font: false  # the pages load nothing from the internet
  logo: icon.svg
  favicon: icon.svg
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: white, accent: teal}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: black, accent: teal}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # Anchors are spelled as code hosts spell them, so that a link works in plain Markdown too.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [service, training]
          options:
            docstring_section_style: list
            docstring_style: numpy
            docstring_options: {warnings: false}
            filters: ["!^_", "!^(of|after|problem|row|column|status|extra|first_line)$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Start: index.md
  - Guides:
      - select.md
      - compress.md
      - search.md
      - text.md
      - pictures.md
      - sensors.md
      - device.md
      - decisions.md
      - explain.md
      - scikit-learn.md
      - extend.md
      - own-network.md
  - Serving:
      - serving.md
      - client.md
      - bulk.md
      - deployment.md
  - Reference:
      - commands.md
      - reference.md
      - http.md
      - data.md
      - findings.md
      - model-format.md
      - changelog.md
  - Background:
      - methods.md
      - curve.md
      - architecture.md
      - Benchmarks:
          - benchmarks/README.md
          - benchmarks/columns.md
          - benchmarks/defaults.md
          - benchmarks/decisions.md
          - benchmarks/tables.md
          - benchmarks/codes.md
          - benchmarks/search.md
          - benchmarks/text.md
          - benchmarks/pictures.md
          - benchmarks/sensors.md
          - benchmarks/encoders.md
          - benchmarks/serving.md
          - benchmarks/bulk.md
          - benchmarks/training.md
          - benchmarks/gpu.md
          - benchmarks/paper.md
          - benchmarks/theory.md
          - benchmarks/data.md
