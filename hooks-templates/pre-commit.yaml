# Add to .pre-commit-config.yaml, then run `pre-commit install`.
default_install_hook_types: [pre-commit, pre-merge-commit, pre-push]
repos:
  - repo: local
    hooks:
      - id: git-team-commit
        name: git team contract
        entry: git team hooks run pre-commit
        stages: [pre-commit]
        language: system
        always_run: true
        pass_filenames: false
      - id: git-team-merge
        name: git team contract
        entry: git team hooks run pre-merge-commit
        stages: [pre-merge-commit]
        language: system
        always_run: true
        pass_filenames: false
      - id: git-team-push
        name: git team contract
        entry: git team hooks run pre-push
        stages: [pre-push]
        language: system
        always_run: true
        pass_filenames: false
