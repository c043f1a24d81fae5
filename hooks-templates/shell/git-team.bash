# @GENERATED@
# Completion for `git team`, and gtcd. bash-completion loads this file on the first Tab; source it
# to define gtcd at startup.

# Sets COMPREPLY for the words in "$@". Bash replaces only the text after the last = or colon.
__git_team_complete() {
	local value prefix=${cur%"${cur##*[=:]}"}
	COMPREPLY=()
	while IFS=$'\t' read -r value _; do
		printf -v value %q "${value#"$prefix"}"
		[[ $value == */ ]] || value+=' '
		COMPREPLY+=("${value//\\,/,}")
	done < <(git "${__git_C_args[@]/#\~/$HOME}" team complete "$@" 2>/dev/null)
}

# Git's own completion calls this function, with words, cword and cur set.
_git_team() {
	local first=$((${__git_cmd_idx:-1} + 1))
	__git_team_complete "${words[@]:first:cword-first}" "${cur//\\ / }"
}

# Changes to the worktree of the named strand, or to the main checkout if there is no argument.
gtcd() {
	local directory
	directory=$(git team path "${@:---main}") && cd -- "$directory"
}

_gtcd() {
	local cur=$2
	__git_team_complete path "$cur"
}
complete -o nospace -F _gtcd gtcd
