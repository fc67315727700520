site_name: faster-soromox
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.indexes]
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions: [tables, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            inherited_members: false
            merge_init_into_class: true
            show_if_no_docstring: true
            show_signature_annotations: false
            show_source: false
            filters: ["!^_", "^__call__$"]
            docstring_options: {warnings: false}
nav:
  - index.md
  - command.md
  - robot-files.md
  - Robots:
      - models/index.md
      - models/pcs.md
      - models/gvs.md
      - models/isupport.md
      - models/hsa.md
      - models/articulated.md
  - assemblies.md
  - parameters.md
  - materials.md
  - actuation.md
  - tendons.md
  - simulation.md
  - loads.md
  - contact.md
  - analysis.md
  - fitting.md
  - recordings.md
  - saving.md
  - export.md
  - control.md
  - planning.md
  - estimation.md
  - learning.md
  - rendering.md
  - geometry.md
  - performance.md
  - validation.md
  - platforms.md
  - gpu.md
  - limits.md
  - coming-from-soromox.md
  - equations.md
  - architecture.md
  - compiler.md
  - api.md
