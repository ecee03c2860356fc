# The Makefile's own checks, so that their versions and settings stand in one place.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and the layer check
        entry: make lint
        language: system
        pass_filenames: false
      - id: test
        name: tests
        entry: make test
        language: system
        pass_filenames: false
        stages: [pre-push]
