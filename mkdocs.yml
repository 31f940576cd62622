site_name: fastmle
site_dir: build/site
use_directory_urls: false # So that the pages also open from the disk.
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            docstring_section_style: list
            show_bases: false
            separate_signature: true
            members_order: source
            inherited_members: true
            filters: ["!^_"]

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - coming-from.md
      - scikit-learn.md
      - families.md
      - own-likelihood.md
      - formulas.md
      - columns.md
      - absorbed.md
      - smooths.md
      - survival.md
      - designs.md
      - groups.md
      - penalties.md
      - interpreting.md
      - pricing.md
      - shipping.md
      - tables.md
      - files.md
      - dask.md
      - testing.md
  - Reference:
      - together.md
      - api.md
      - reference.md
      - inference.md
      - likelihood.md
      - performance.md
  - Internals:
      - architecture.md
      - tracking.md
