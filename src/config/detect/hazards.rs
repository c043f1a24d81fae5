//! Recognizes the commands that must never be part of a gate.

use super::files::is_listed;
use super::invocation::Invocation;

/// The reason that a command cannot be a gate, in order of severity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
pub(super) enum Hazard {
    #[strum(serialize = "deploys or publishes")]
    Deploys,
    #[strum(serialize = "migrates a database")]
    Migrates,
    #[strum(serialize = "rewrites files")]
    Rewrites,
    #[strum(serialize = "never exits")]
    Watches,
    #[strum(serialize = "changes the system")]
    ChangesSystem,
    #[strum(serialize = "is too complex to analyze")]
    ExceedsLimit,
    #[strum(serialize = "is a placeholder")]
    Placeholder,
    #[strum(serialize = "may omit tests")]
    OmitsTests,
}

/// Comma-separated patterns for [`Invocation::matches_any`].
#[rustfmt::skip]
const HAZARD_PATTERNS: &[(Hazard, &str)] = &[
    (Hazard::Deploys, "npm|pnpm|yarn|bun|cargo|poetry|uv|hatch|flit|pdm|lerna|changeset|deno|jsr|dart|flutter|vsce|pkg-pr-new publish,\
        mvn deploy|deploy:*|release:*|*:deploy|jib:build|sonar:sonar,gradle publish*|*:publish*|deploy*|release|jib|sonar*,\
        git|docker|podman|gem|nuget|dotnet push,docker --push,twine upload,gh release|pr|issue,mix hex.publish,rake release|deploy*,\
        kubectl apply|delete|rollout,helm install|upgrade,terraform|tofu apply|destroy,pulumi up,aws s3|deploy|ecs|lambda,\
        gcloud|firebase|fly|flyctl|netlify|wrangler|serverless|sls|cdk|sam|kamal|cap|mike|sst deploy,mkdocs gh-deploy,goreleaser release,\
        vercel|heroku|gh-pages|semantic-release|release-it|ansible-playbook|scp|ssh|chromatic"),
    (Hazard::Migrates, "manage.py|django-admin migrate|flush,alembic upgrade|downgrade,flask db,\
        rails|rake db:migrate*|db:drop*|db:reset|db:setup|db:seed|db:prepare|db:schema:load,artisan migrate*|db:wipe,\
        prisma migrate dev|deploy|reset,prisma db push|seed,drizzle-kit push*|migrate,knex migrate:*,sequelize|sequelize-cli db:migrate*,\
        typeorm migration:run,mix ecto.migrate|ecto.reset|ecto.setup|ecto.drop,flyway migrate|clean,mvn flyway:*|liquibase:*,\
        gradle flyway*,liquibase update,dotnet ef database,diesel migration|setup,sqlx migrate|database,goose|dbmate|migrate up,\
        console doctrine:migrations:migrate"),
    (Hazard::Rewrites, "gofmt|gofumpt|goimports|prettier|shfmt -w,clang-format|sed|autopep8|yapf -i,\
        rubocop -a|-A|--autocorrect*|--auto-correct*,jest|vitest -u|--update,cargo|ruff|manypkg fix,phpcbf,\
        mvn *:apply|*:format,gradle *Apply|*Format,git commit,pre-commit|prek run"),
    (Hazard::Watches, "tsc|mocha|rollup -w,cypress open,cargo|vitest|dotnet watch,nodemon|watchexec|ptw|$(BROWSER)"),
    (Hazard::ChangesSystem, "sudo|apt|apt-get|yum|dnf|apk|systemctl,brew install,git config --global"),
];

/// Formatters that rewrite files unless a check flag is passed.
const FORMATTERS: &str = "cargo|go|deno|terraform fmt,rustfmt|black|isort|pint|rector,\
    ruff|dart|flutter|mix|dotnet format,php-cs-fixer fix";
const CHECK_FLAGS: &str = "--check* -check --diff --list-different --dry-run --set-exit-if-changed \
    --verify-no-changes --test";
const REWRITE_FLAGS: &str = "--fix --write --apply --in-place --updateSnapshot --update-snapshots \
    --snapshot-update";
const WATCH_FLAGS: &str = "--watch --watchAll --ui --looponfail";

/// Returns true if `invocation` reports unformatted files instead of rewriting them.
pub(super) fn is_check_command(invocation: &Invocation) -> bool {
    // `gofmt -l` only lists unformatted files. The recipe is assumed to fail on that output.
    let is_listing = invocation.matches_any("gofmt|gofumpt|goimports|prettier|shfmt -l|-d|-c")
        || invocation.arguments.iter().any(|word| word.contains("gofmt -l"));
    is_listing || invocation.has_argument(CHECK_FLAGS)
}

pub(super) fn find_hazard(invocation: &Invocation) -> Option<Hazard> {
    if is_no_op(invocation) {
        return None;
    }
    let is_rewriting = invocation.has_argument(REWRITE_FLAGS)
        || (invocation.matches_any(FORMATTERS) && !is_check_command(invocation));
    let flag_hazards =
        [(Hazard::Rewrites, is_rewriting), (Hazard::Watches, invocation.has_argument(WATCH_FLAGS))];
    let is_dry_run = invocation.has_argument("--dry-run --check");
    let pattern_hazards = HAZARD_PATTERNS
        .iter()
        .map(|(hazard, patterns)| (*hazard, !is_dry_run && invocation.matches_any(patterns)));
    pattern_hazards
        .chain(flag_hazards)
        .filter(|(_, applies)| *applies)
        .map(|(hazard, _)| hazard)
        .min()
}

/// Returns the hazard that the name of a task or script implies, whatever its content.
pub(super) fn find_name_hazard(name: &str) -> Option<Hazard> {
    let words = super::kind::split_name(name);
    let is_check = words.iter().any(|word| is_listed("test tests check lint dry build", word));
    match words.first().filter(|_| !is_check)?.as_str() {
        "deploy" | "publish" | "release" => Some(Hazard::Deploys),
        "migrate" => Some(Hazard::Migrates),
        _ => None,
    }
}

pub(super) fn is_no_op(invocation: &Invocation) -> bool {
    is_listed("echo printf exit true false :", &invocation.program)
}
