# @GENERATED@
# Fish's git completion delegates `git team` to this definition.
complete --command git-team --no-files --keep-order \
    --arguments '(git-team complete (commandline -opc)[2..] (commandline -ct) 2>/dev/null)'
