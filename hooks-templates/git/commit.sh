#!/bin/sh
# Written by `git team hooks install`; `git team hooks uninstall` takes it away again.
hook=@HOOK@ team=@PROGRAM@ earlier=@EARLIER@

# `git team doctor` sets GIT_TEAM_TRIAL to test this hook without the chained hook.
[ -z "$GIT_TEAM_TRIAL" ] || earlier=

# The chained hook may format and stage files, so it runs first. It is skipped if it is pre-commit's
# hook and pre-commit was reinstalled over this one, because pre-commit is then the caller.
if [ -x "$earlier" ] && ! { [ "$PRE_COMMIT_RUNNING_LEGACY" ] && grep -q pre-commit.com "$earlier"; }
then
	"$earlier" "$@" || exit
fi

# Exit without starting git-team if the branch cannot have a contract.
dir=${GIT_DIR:-.git} head=
{ read -r head <"$dir/HEAD"; } 2>/dev/null
case $head in
"ref: refs/heads/team/"* | "ref: refs/heads/.invalid") ;;
"ref: "*) [ -e "$dir/team/adopted" ] || [ -e "$dir/../../team/adopted" ] || exit 0 ;;
esac

[ -x "$team" ] || team=$(command -v git-team) || {
	echo "warning: git-team is not on PATH, so no contract was checked" >&2
	exit 0
}
exec "$team" hooks run "$hook"
