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
  - Tasks:
      - command.md
      - robot-files.md
      - assemblies.md
      - ropes.md
      - simulation.md
      - loads.md
      - contact.md
      - analysis.md
      - refinement.md
      - recordings.md
      - fitting.md
      - control.md
      - planning.md
      - estimation.md
      - learning.md
      - export.md
      - rendering.md
      - saving.md
      - gpu.md
  - Concepts:
      - Robots:
          - models/index.md
          - models/pcs.md
          - models/gvs.md
          - models/concentric.md
          - models/isupport.md
          - models/hsa.md
          - models/articulated.md
      - parameters.md
      - materials.md
      - actuation.md
      - tendons.md
      - geometry.md
      - equations.md
  - Reference:
      - api.md
      - limits.md
      - platforms.md
      - performance.md
      - validation.md
      - coming-from-soromox.md
  - Contributing:
      - architecture.md
      - extending.md
      - compiler.md
