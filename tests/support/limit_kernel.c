// A library for LD_PRELOAD that simulates an older or a more restricted kernel.
//
// LANDLOCK_ABI is the version that Landlock reports. DENIED_SYSCALLS lists the calls that fail with
// EPERM: `unshare` as without user namespaces, `mount` as under Ubuntu's AppArmor restriction,
// `pidfd_getfd` as in Docker, and `seccomp` as inside another sandbox. No Landlock rule matches a path
// that contains UNMATCHED_PATH, as on WSL's /mnt/c.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <limits.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_unmatched(const struct landlock_path_beneath_attr *rule) {
	const char *substring = getenv("UNMATCHED_PATH");
	char link[32], path[PATH_MAX] = "";
	snprintf(link, sizeof link, "/proc/self/fd/%d", rule->parent_fd);
	return substring && readlink(link, path, sizeof path - 1) > 0 && strstr(path, substring);
}

long syscall(long number, ...) {
	long arguments[6];
	va_list list;
	va_start(list, number);
	for (int index = 0; index < 6; index++)
		arguments[index] = va_arg(list, long);
	va_end(list);
	if (number == SYS_landlock_create_ruleset && !arguments[0] && (int)arguments[2] == 1) {
		const char *version = getenv("LANDLOCK_ABI");
		if (version)
			return atol(version);
	}
	if (number == SYS_landlock_add_rule && is_unmatched((void *)arguments[2]))
		return 0;
	long (*call_kernel)(long, ...) = dlsym(RTLD_NEXT, "syscall");
	return call_kernel(number, arguments[0], arguments[1], arguments[2], arguments[3], arguments[4],
			   arguments[5]);
}

static void deny_if_listed(const char *names, const char *name, int number) {
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
	if (strstr(names, name) && (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
				    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)))
		abort();
}

// Descendants inherit the filters, so only the first process installs them.
__attribute__((constructor)) static void install_filters(void) {
	const char *names = getenv("DENIED_SYSCALLS");
	if (!names)
		return;
	deny_if_listed(names, "unshare", SYS_unshare);
	deny_if_listed(names, "mount", SYS_mount);
	deny_if_listed(names, "pidfd_getfd", SYS_pidfd_getfd);
	deny_if_listed(names, "seccomp", SYS_seccomp);
	unsetenv("DENIED_SYSCALLS");
}
