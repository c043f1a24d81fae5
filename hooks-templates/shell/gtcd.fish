# @GENERATED@
function gtcd --description 'Change into a strand, or back to the main checkout' --wraps 'git-team path'
    set --query argv[1]; or set argv --main
    set --local directory (git team path $argv); and cd $directory
end
