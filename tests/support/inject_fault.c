// inject_fault MODE N COMMAND...
//
// Runs COMMAND and counts the system calls with which it or a descendant modifies a file. At the
// Nth call, injects the fault that MODE selects:
//   all     kills every process
//   leader  kills only COMMAND; its children keep running
//   full    fails that call and every later call that allocates disk space with ENOSPC
// Prints the count as the last line of stdout after every process has exited. Uses a seccomp
// listener, because a preloaded library would miss calls that bypass libc.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum effect { EFFECT_WRITE, EFFECT_OPEN, EFFECT_CREATE, EFFECT_FREE };

static const struct { int number; enum effect effect; int flags_index; } SYSCALLS[] = {
    {SYS_write, EFFECT_WRITE},
    {SYS_writev, EFFECT_WRITE},
    {SYS_pwrite64, EFFECT_WRITE},
    {SYS_ftruncate, EFFECT_FREE},
    {SYS_openat, EFFECT_OPEN, 2},
    {SYS_mkdirat, EFFECT_CREATE},
    {SYS_linkat, EFFECT_CREATE},
    {SYS_symlinkat, EFFECT_CREATE},
    {SYS_renameat2, EFFECT_CREATE},
    {SYS_unlinkat, EFFECT_FREE},
#ifdef SYS_renameat
    {SYS_renameat, EFFECT_CREATE},
#endif
#ifdef SYS_open
    {SYS_open, EFFECT_OPEN, 1},
    {SYS_mkdir, EFFECT_CREATE},
    {SYS_link, EFFECT_CREATE},
    {SYS_symlink, EFFECT_CREATE},
    {SYS_rename, EFFECT_CREATE},
    {SYS_unlink, EFFECT_FREE},
    {SYS_rmdir, EFFECT_FREE},
#endif
};
enum { SYSCALL_COUNT = sizeof SYSCALLS / sizeof *SYSCALLS };

static char **command;
static int listener_fd;
static pid_t leader_pid;
static atomic_long modification_count;
static atomic_int has_leader_exited;
static long fault_threshold;
static const char *mode;

// Installs the seccomp filter and forks `command`. The filter applies only to this thread and its
// descendants, so the main thread and the notification thread are not filtered.
static void *spawn_filtered_command(void *unused) {
    struct sock_filter instructions[SYSCALL_COUNT + 3] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
    for (int i = 0; i < SYSCALL_COUNT; i++)
        instructions[1 + i] =
            (struct sock_filter)BPF_JUMP(
                BPF_JMP | BPF_JEQ | BPF_K, SYSCALLS[i].number, SYSCALL_COUNT - i, 0);
    instructions[SYSCALL_COUNT + 1] =
        (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    instructions[SYSCALL_COUNT + 2] =
        (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF);
    struct sock_fprog program = {SYSCALL_COUNT + 3, instructions};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    listener_fd =
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER, &program);
    if (listener_fd < 0)
        leader_pid = -errno;
    else if ((leader_pid = fork()) == 0) {
        setpgid(0, 0);
        execv(command[0], command);
        _exit(127);
    }
    return unused;
}

static int is_file_modification(const struct seccomp_notif *notification, int index) {
    if (SYSCALLS[index].effect == EFFECT_OPEN)
        return (notification->data.args[SYSCALLS[index].flags_index] & (O_CREAT | O_TRUNC)) != 0;
    if (SYSCALLS[index].effect != EFFECT_WRITE)
        return 1;
    char path[64];
    struct stat file_status;
    snprintf(path, sizeof path, "/proc/%u/fd/%d", notification->pid,
             (int)notification->data.args[0]);
    return stat(path, &file_status) == 0 && S_ISREG(file_status.st_mode);
}

static void *handle_notifications(void *unused) {
    for (;;) {
        struct seccomp_notif notification = {0};
        if (ioctl(listener_fd, SECCOMP_IOCTL_NOTIF_RECV, &notification) != 0)
            continue;
        int index = 0;
        while (SYSCALLS[index].number != notification.data.nr)
            index++;
        struct seccomp_notif_resp reply = {
            .id = notification.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        if (is_file_modification(&notification, index) && ++modification_count >= fault_threshold) {
            if (strcmp(mode, "all") == 0) {
                if (!has_leader_exited)
                    kill(-leader_pid, SIGKILL);
                kill(notification.pid, SIGKILL);
            } else if (strcmp(mode, "leader") == 0 && !has_leader_exited) {
                kill(leader_pid, SIGKILL);
            } else if (strcmp(mode, "full") == 0 && SYSCALLS[index].effect != EFFECT_FREE) {
                reply.flags = 0;
                reply.error = -ENOSPC;
            }
        }
        ioctl(listener_fd, SECCOMP_IOCTL_NOTIF_SEND, &reply);
    }
    return unused;
}

int main(int argc, char **argv) {
    if (argc < 4)
        return 2;
    mode = argv[1];
    fault_threshold = atol(argv[2]);
    command = argv + 3;
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    pthread_t thread;
    pthread_create(&thread, NULL, spawn_filtered_command, NULL);
    pthread_join(thread, NULL);
    if (leader_pid < 0) {
        fprintf(stderr, "inject_fault: cannot listen to system calls: %s\n", strerror(-leader_pid));
        return 2;
    }
    pthread_create(&thread, NULL, handle_notifications, NULL);
    // WNOWAIT delays reaping, so `leader_pid` cannot be reused before `has_leader_exited` is set.
    siginfo_t exit_info;
    waitid(P_PID, leader_pid, &exit_info, WEXITED | WNOWAIT);
    has_leader_exited = 1;
    while (wait(NULL) > 0) {}
    printf("\n%ld\n", (long)modification_count);
    return 0;
}
