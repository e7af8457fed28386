site_name: border-jax
site_description: Off-policy and offline reinforcement learning in JAX
strict: true
exclude_docs: |
  *.py
  __pycache__/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
hooks: [docs/site_hooks.py]

theme:
  name: material
  font: false  # The site then loads nothing from other servers.
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, returns_multiple_items: false, returns_named_value: false}
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - index.md
  - Tutorials: [tutorials/env.md, tutorials/log.md, tutorials/live.md]
  - Guides:
      - guides/environments.md
      - guides/judging.md
      - guides/deploying.md
      - guides/live.md
      - guides/offline.md
      - guides/constraints.md
      - guides/teams.md
      - guides/tasks.md
      - guides/agents.md
      - guides/sweeps.md
      - guides/resuming.md
      - guides/storage.md
      - guides/recording.md
      - guides/analysis.md
      - guides/accelerators.md
      - guides/devices.md
      - guides/async.md
      - guides/clusters.md
      - guides/extending.md
      - guides/migrating.md
  - Reference:
      - reference/commands.md
      - reference/config.md
      - reference/api.md
      - reference/agent-parts.md
      - reference/algorithms.md
      - reference/environments.md
      - reference/data.md
      - reference/onnx.md
      - reference/live.md
      - reference/stopping.md
      - reference/formats.md
      - CHANGELOG.md
  - How it works:
      - explanation/defaults.md
      - explanation/judging.md
      - explanation/results.md
      - explanation/performance.md
      - explanation/architecture.md
