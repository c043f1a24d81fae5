# @GENERATED@
# Fish 3.6.0 does not delegate `git team` to the completion for git-team.
complete --command git --no-files --condition '__fish_git_using_command team' \
    --arguments '(__fish_git_complete_custom_command team)'
